"""The words and wordings of generated training rows. No built-in probe has one of these words as a key or a value."""

from ..probes.key_value import KeyValue
from ..probes.probe import Probe

# ruff: noqa: SIM905
TRAINING_WORDS = """
absence accent account action address advice age agency agent aim alarm album amount anchor anger angle answer apron
area army art article aspect attack author autumn avenue award axis baby balance ballet balloon bamboo banner barrel
base basin battle beam beard beauty belief benefit bishop blend bonus border bottom brand breath breeze bride brother
bubble budget bullet bundle burden bureau cactus campus captain carbon career cargo cattle cedar ceiling cell cement
century chamber channel chapel chapter charm chart cheek chef chorus cinema circuit circus citizen clerk client
climate clinic closet clue cluster college colony column comedy comet comfort company compass concert contest cookie
corner cottage council county courage court cousin craft crane credit crew cricket crowd culture custom cycle dairy
dance danger dawn debate debt decade degree delta depth desire detail device diary diet dinner disk dolphin domain
donor dose draft drama dream driver duty echo economy edge editor effort elder emperor empire enemy energy entry
episode era error essay estate event exam exile expert faith falcon fame family fashion fate father fault feast fever
fiber fiction figure film flavor flight flood focus folder formula fortune fossil fountain freedom friend galaxy
gallery gear genius giant glacier glory glove goal gospel grace grade graph gravity grief guard guest guide habit
harvest hawk health heaven hero highway history holiday honor hope horizon host humor hunger hunter icon idea image
impact income infant injury jazz jewel job journal journey joy judge jury justice kernel kidney kingdom knight label
labor lady lane laser laundry lawyer layer leader league lecture legend lesson liberty library lobby logic lung
machine magic mail maple margin master mayor meadow melody member memory menu mercy message method mineral miracle
mission moment monk monster mood mother motion movie music myth nation nature navy nerve network noise novel oasis
office opera orbit orchard organ oxygen packet page panel parade parent party passion patch patrol pattern peace peak
pearl penny picnic picture pioneer pirate pixel platform plaza poet policy pollen portal poster prayer pride priest
prism prison prize profit project proof pulse pupil pyramid quarter quest radar ranch razor reason recipe record reef
region relief remedy report rescue reward rhythm riddle ridge ritual rival romance route saddle safety sailor saint
scene science score season secret sector senate sensor series servant shelter signal silence singer sister sketch
skill slope smile speech sphere spice spirit sport squad statue story studio style subject summer summit sunset
surface symbol system talent target tax team tension theater theme theory thunder tide title topic tourist trade
traffic treaty trial tribe trophy truth tutor umbrella union universe vector velvet verse vessel victory video villa
virtue vision voice volcano volume voyage wallet warrior wealth weapon weather wedding widow winter wisdom witness
wizard writer youth zone
""".split()


class Label(Probe):
    intro = "Every crate in the store has a tag."
    source = " The {key} crate is tagged {value}."
    cue = " The {key} crate is tagged"
    question = " How is the {key} crate tagged?"


class Entry(Probe):
    intro = "A lookup table:"
    source = "\n- {key} -> {value};"
    cue = "\n- {key} ->"
    question = "\nLook up {key}."
    closing = ";"
    length = 3


class Password(Probe):
    """Its cue is worded unlike its source."""

    intro = "Each group has a password."
    source = " Group {key} chose {value}."
    cue = " Password of {key}:"
    question = " What is the password of group {key}?"


WORDINGS = (KeyValue, Label, Entry, Password)  # `key_value` is the only built-in probe among them
