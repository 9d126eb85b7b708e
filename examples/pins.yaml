# A probe in your own words: distgen probe MODEL --probe examples/pins.yaml
intro: Remember each customer's password.
source: The password of {key} is {value}.
cue: The password of {key} is
question: What is the password of {key}?
