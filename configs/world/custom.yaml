# A user-defined world: world=custom world._target_=my_module.MyWorld +world.mass=2
name: custom
_target_: null
