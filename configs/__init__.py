"""Settings models, their validation, and Hydra's config groups. No module here imports torch."""
