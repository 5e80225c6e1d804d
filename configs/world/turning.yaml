defaults: [_turning, _self_]
name: turning
knobs: 20
