defaults: [_knobs, _self_]
name: knobs20
knobs: 20
