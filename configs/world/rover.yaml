defaults: [_rover, _self_]
name: rover
