# What each part of the recipe is worth, in short runs.
base: mstar.yaml
epochs: 3
validate_every: 3
variants:
  recipe: {}
  no_flips: {augment.flips: false}
  with_turns: {augment.turns: true}
  no_speckle_or_gain: {augment.speckle: 0, augment.gain: 0}
  logit_adjustment: {sampling: natural, logit_adjustment: 1.0}
