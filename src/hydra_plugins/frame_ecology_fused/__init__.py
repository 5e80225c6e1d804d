"""Every Hydra application imports this plugin at start-up, so it must not import frame_ecology."""
