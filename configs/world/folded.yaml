defaults: [_folded, _self_]
name: folded
knobs: 6
sensors: 48
