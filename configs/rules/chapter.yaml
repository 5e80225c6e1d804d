# @package _global_
# The defaults: all of the chapter's cheats are disabled, and ecology.bar_factor is 2.
rules: chapter
