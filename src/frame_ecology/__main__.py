from frame_ecology.scripts.main import main

main()
