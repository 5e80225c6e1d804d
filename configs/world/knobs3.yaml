defaults: [_knobs, _self_]
name: knobs3
knobs: 3
