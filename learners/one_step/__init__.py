"""The learner whose frames predict the next observation from the current one."""
