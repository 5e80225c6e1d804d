# @package _global_
# Enables cheats 1 to 5 of docs/model.md.
rules: v3
judge:
  own_coordinates: true
  mapped_only: true
  rent: 0.0
  window: all
ecology:
  bar_factor: 1.0
  cap: null
  loosening_bar: true
  evict_one: true
