# A Gymnasium environment: world=gym world.id=CartPole-v1
defaults: [_gym, _self_]
name: gym
