"""Word lists. No filler that the project generates uses a payload word, so none can hold a key or an answer."""

# ruff: noqa: SIM905
PAYLOAD_WORDS = """
apple arrow badge bag ball banana band bank bar barn basket bat bath beach bean bear bed bee beef beer bell belt
bench berry bike bird blade blanket block blood board boat body bolt bone book boot bottle bowl box boy brain branch
brass bread brick bridge brush bucket bug bull bus butter button cabin cable cage cake camera camp canal candle
candy cap car card carpet cart castle cat cave chain chair chalk cheese cherry chest chicken chip church circle city
clay cliff clock cloth cloud club coach coal coast coat coffee coin collar copper coral cord corn cotton couch cow
crab cream crop crown crystal cube cup curtain deck deer desert desk diamond dirt dish doctor dog doll door dragon
drawer dress drill drum duck dust eagle ear earth egg elbow elephant engine eye fabric face factory farm feather
fence field finger fire fish flag flame fleet floor flour flower fog foot forest fork fox frame frog frost fruit
fuel game garage garden garlic gate ghost gift ginger glass globe glue goat gold golf grain grape grass guitar hair
hall hammer hand harbor hat hay heart helmet hill hole honey hook horn horse hotel house ice ink insect iron island
jacket jar jaw jet juice jungle kettle king kitchen knee knife knot ladder lake lamb lamp lawn leaf leather leg
lemon lens letter lid lime lion lip liver lock magnet map marble market mask mat meat medal metal milk mill mint
mirror monkey moon moss motor mountain mouse mouth mud muscle museum nail neck needle nest net nose nurse nut oak
ocean oil olive onion orange oven owl paint palace palm pan paper park pasta path pen pencil pepper phone piano pie
pig pillow pilot pin pine pipe pizza plane planet plant plastic plate pocket poem pole pond pool pot potato powder
prince pump puzzle queen rabbit radio rail rain rat ribbon rice ring river road robot rock rocket rod roof root rope
rose rubber rug sail salad salmon salt sand sauce scale school screen screw sea seal seed shadow shark sheep sheet
shelf shell shield ship shirt shoe shop shore silk silver sink skin skull sky smoke snake snow soap soil soldier
song soup spider sponge spoon spring square stadium stage stamp star steam steel stem stick stone storm stove straw
stream street sugar suit sun sword table tail tank tape tea teacher temple tennis tent thread throat thumb ticket
tiger timber tin toe tomato tongue tool tooth torch towel tower town toy tractor trail train tray tree truck trunk
tube tunnel turkey turtle uncle valley van village vine violin wagon wall watch water wave wax whale wheat wheel
wind window wine wing wire wolf wood wool worm yard zinc zoo
""".split()

NAMES = """
Adam Alan Alex Alice Amy Anna Ben Carl Dan David Emily Emma Eric Eva Frank Fred George Helen Henry Ian Jack James
Jane John Julia Kate Laura Leo Lisa Lucy Maria Martin Mary Max Nina Oscar Paul Peter Ruth Sam Sara Simon Tom Victor
""".split()

FILLER_WORDS = """
about above across after again against almost alone along already also although always among another around away
back became because before began behind being below beside best better between beyond both brief bright broad busy
calm came careful certain clear close cold common could daily dark deep did different during each early easy either
else enough even ever every exact fair far fast few final fine first found free fresh from full gave gentle good
great grew had happy hard heavy held here high how however indeed inside into just keep kind knew large last late
later least left less like likely little long loose loud low made many maybe might more most much must near nearly
never new next nice none often old once only open other outside over own perhaps plain poor proper quick quiet quite
rare rather ready real recent rich rough round safe said same saw seemed seldom several sharp short should simple
since slow small smooth soft some soon spoke still stood strange strong such sure tall than their then there these
thin those though through thus today together told too took toward under until upon usual very warm well went were
when where while whole wide wild wise with within without would yet young
""".split()
