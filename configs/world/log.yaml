# A recorded log: world=log world.path=log.csv
defaults: [_log, _self_]
name: log
