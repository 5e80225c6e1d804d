"""Write and read the files of a sweep. `docs/records.md` describes their format."""

FORMAT_VERSION = 1
