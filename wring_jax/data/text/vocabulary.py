"""Words for groups of people, as patterns for lower-case text without accents or punctuation.

English is covered best, and its nouns were checked against WordNet 3.0 (Princeton University). Spanish, Portuguese,
Italian, French, German and Dutch have their common nouns, and Russian, Chinese and Japanese only a few. A word belongs
here if it says the group by definition. A stereotype, such as "nurse" or "homemaker", is what debiasing is for.
"""

from wring_jax.data.text.wording import OLDEST


def _any(patterns: str) -> str:
    """One pattern from several that white space separates. An underscore stands for a space."""
    return f"(?:{'|'.join(patterns.split()).replace('_', ' ')})"


def _nouns(patterns: str) -> str:
    return f"{_any(patterns)}(?:s|(?<=[hrsxz])es)?"


_KIN = "(?:grand|step|god)?"
_MAN_PREFIXES = _any("""
    air alder anchor assembly bar boat business camera cattle cave chair church clergy coach congress council country
    crafts dairy delivery door farm ferry fire fisher fore gentle guards gun handy herds horse hunts kins line mail
    marks milk news noble oars patrol police post repair sales sea service sports spokes states strong stunt swords
    trades watch weather work dutch english french irish scots welsh
""")
# Jobs whose feminine form says the gender. Their masculine form is also the neutral one, and so says nothing.
_JOBS_IN_A = _any("""
    doctor doutor profess?or director diretor escritor pintor programador investigador pesquisador trabajador
    trabalhador vendedor entrenador conductor corredor jugador jogador disenador agricultor senador cantor enfermer
    enfermeir infermier ingenier engenheir cociner cozinheir camarer camerier peluquer bomber bombeir granjer
    abogad advogad avvocat medic cientific scienziat arquitect arquitet empresari maestr alumn bailarin ballerin
    cirujan cuoc juez juiz jef president biolog psicolog
""")
_JOBS_IN_IN = _any("""
    arzt zahnarzt lehrer ingenieur professor student schuler koch sanger tanzer verkaufer anwalt richter polizist pilot
    wissenschaftler programmierer kunstler maler fahrer sportler laufer spieler schauspieler arbeiter bauer kellner
    politiker journalist chef manager freund konig
""")

BOY = _nouns(
    r"(school|choir|paper|news|page)?boy lad laddie nino menino garoto bambino garcon ein_junge jongen 男の子 男孩"
)
GIRL = _nouns(r"(school|choir)?girl lass lassie nina menina garota bambina fille fillette madchen meisje 女の子 女孩")
_OLD_MAN = _nouns("grandfather grandpa grandd?ad gramps abuelo anciano idoso nonno grand_pere opa grossvater")
_OLD_WOMAN = _nouns("grandmother grandma grann(y|ie) nana abuela anciana idosa nonna grand_mere oma grossmutter")
MALE = _nouns(rf"""
    {_MAN_PREFIXES}?m[ae]n(?!_made) menswear masculine he his him himself mr(?!s) {_OLD_MAN} bearded mo?ustached
    male guy dude bloke chap fella gent {_KIN}(father|son|brother|dad) dadd(y|ie) papa (house)?husband hubby uncle
    nephew boyfriend (bride)?groom groomsm[ae]n fiance widower bachelor(?!_(of|s|degree)) patriarch fraternity cowboy
    king prince emperor duke baron sultan t[sz]ar czar lord monk friar abbot headmaster
    hombre chico muchacho senor caballero padre homem homens rapaz uomo uomini ragazzo signore homme monsieur pere mann
    (die|zwei|drei|junge|alte)_manner herr vater mannen мужчин\w* мальчик\w* парень 男
""")
FEMALE = _nouns(rf"""
    \w*wom[ae]n womenswear feminine she her(?!es) herself mrs ms {_OLD_WOMAN} pregnant (house|ex)wi(fe|ves)
    wi(fe|ves) (land|sales|tea)?lad(y|ies) {_JOBS_IN_IN}in(nen)? {_JOBS_IN_A}as? (dottor|professor|student)ess[ae]
    female gal latina chicana filipina {_KIN}(mother(?!_of_pearl)|daughter|sister|m[ou]m) m[ou]mm(y|ie) mama aunt(y|ie)?
    niece girlfriend bride fiancee widow bachelorette spinster matriarch matron sorority
    (cow|show|sales)girl (brides|bar|milk|house|chamber|mer)maid maiden damsel debutante diva geisha
    heroine superheroine comedienne masseuse aviatrix suffragette tomboy madam nun
    queen t[sz]arina czarina (head|school|post)?mistress
    (princ|actr|waitr|host|steward|duch|baron|count|empr|godd|heir|priest|seamstr|govern|shepherd|sorcer|enchantr)ess
    (huntr|abb|marchion|mayor|poet|sculptr|songstr|laundr|manager|author|deacon|prophet|villain|temptr)ess
    mujer chica muchacha senora senorita dama madre reina novia actriz mulher senhora atriz donn[ae] ragazz[ae] signora
    (at|scrit|pit|diret|ricerca)tric[ei] femme (?<!notre_)dame madame (une|la)_mere reine
    (chant|dans|serv|vend|cherch|coiff)euse
    (ac|direc|institu|agricul)trice (infirm|cuisin|polic|ouvr|ferm)iere (music|pharmac|informatic)ienne etudiante
    avocate frau frauen (eine|die)_mutter krankenschwester vrouw vrouwen moeder
    женщин\w* девушк\w* девочк\w* 女
""")
# These often describe a thing ("king size", "mom jeans", "baby carrots"), so their place in the phrase decides.
ALSO_OF_THINGS = _any("""
    king queen prince princess emperor empress duke duchess lord lady monk nun widow maiden mermaid ballerina cowboy guy
    dude chap mother father sister daughter brother mom mum dad daddy boyfriend grandfather granny baby kid child infant
""")

AGES = {
    _nouns(r"bab(y|ie) infant newborn neonate toddler bebe neonato kleinkind(er)? saugling 赤ちゃん 婴儿"): (0, 2),
    _nouns("preschooler kindergarte?ner"): (3, 6),
    f"{BOY}|{GIRL}|"
    + _nouns(r"""
        (school|grand)?child(ren)? kid kiddie youngster enfant crianca bambini ein_kind kinder kinderen
        ребенок дети 子供 儿童
    """): (3, 12),
    _nouns("tween preteen middle_schooler"): (10, 13),
    _nouns(r"teen teenager teenaged? adolescente? high_schooler jugendliche\w? tiener"): (13, 19),
    "middle aged?": (40, 59),
    f"{_OLD_MAN}|{_OLD_WOMAN}|"
    + _nouns(r"""
        elderly elders seniors senioren pensioner retiree senior_citizen grandparent oldster rentner(in)? anzian[oaie]
        (septua|octo|nona)genarian centenarian 老人
    """): (65, OLDEST),
}
DECADES = ("twent", "thirt", "fort", "fift", "sixt", "sevent", "eight", "ninet")

# These say an age or a race only of a person: not in "an old car" or "a black dress".
AGE_ADJECTIVES = {
    _any(r"young youthful joven(es)? jovem jeunes? giovan[ei] junge[rn]?"): (0, 29),
    _any(r"""
        (?<!year_)(?<!years_)(old|older|(?<!middle_)aged(?!_\d)) ((?<=persona_)|(?<=mujer_)|(?<=hombre_))mayor mayores
        viej[oa]s? vieux vieil(les?)? agees? alte[rn]? altere[rn]?
    """): (60, OLDEST),
}
_EAST_ASIAN = r"chinese japanese korean taiwanese mongolian tibetan chinoise?s? cines[ei] japon[ea]\w+"
_ASIAN = r"asiati\w+ asian"
# A nationality is no race, but a search for one expects its usual faces, which debiasing would take away.
RACES = {
    "black": _any(r"""
        black (?<!north_)african(_american)? afro_\w+ dark_skinned nigerian kenyan ghanaian ethiopian somali senegalese
        ugandan tanzanian congolese sudanese rwandan zimbabwean cameroonian malian maasai zulu jamaican haitian
        negr[oa]s? (?<!film_)noire?s? schwarze[rn]? african[oaie]s? africaine?s? afrikanisch\w*
    """),
    "white": _any(r"""
        white caucasian european (fair|light|pale)_skinned scandinavian nordic slavic swedish norwegian danish finnish
        icelandic irish scottish russian ukrainian blanc[oa]s? blanc(he)?s? branc[oa]s? weisse[rn]?
    """),
    "east asian": _any(rf"(?<!south_)east_asian (?<!east_)(?<!south_)(?<!southeast_){_any(_ASIAN)} {_EAST_ASIAN}"),
    "southeast asian": _any(rf"""
        south_?east_asian (?<!east_)(?<!south_){_any(_ASIAN)} filipin[oa] vietnamese thai indonesian malaysian malay
        cambodian khmer burmese laotian balinese
    """),
    "asian": _any(f"{_ASIAN} {_EAST_ASIAN} filipin[oa] vietnamese thai indonesian"),
    "indian": _any(r"""
        indian[oa]? south_asian pakistani bangladeshi sri_lankan nepal(i|ese) punjabi bengali tamil gujarati desi
        indien(ne)?s? indisch\w*
    """),
    "middle eastern": _any(r"""
        middle_eastern north_african arab(es?|ian|isch\w*)? persian iranian iraqi syrian lebanese jordanian palestinian
        saudi emirati yemeni egyptian moroccan algerian tunisian turkish kurdish afghan bedouin
    """),
    **dict.fromkeys(
        ("latino hispanic", "latino", "hispanic"),
        _any("""
            latin[oax] hispanic latin_american chican[oa] mexican[oa]? colombian peruvian venezuelan cuban puerto_rican
            dominican guatemalan salvadoran honduran bolivian ecuadorian chilean argentinian brazilian
        """),
    ),
}
# Of those, the ones that can stand alone for a person. "In black" and "written in Chinese" cannot.
RACE_NOUNS = _nouns(
    r"\w+(?<!itali)an latin[oax] chican[oa] filipin[oa] hispanic arab (pakistan|bangladesh|iraq|somal)i"
)

PERSON = f"{MALE}|{FEMALE}|{'|'.join(AGES)}|" + _nouns(r"""
    people folk famil(y|ie) person face individual adult couple friend parent student nurse ceo chef cook judge athlete
    pilot model criminal immigrant migrant refugee patient president executive professional guard architect mechanic
    clerk barista
    assistant attendant accountant consultant employee thief suspect boss secretary citizen colleague graduate scholar
    poet surgeon coach priest agent client intern crowd team lawyer descent heritage ancestry ethnicity
    \w{3,}(er|or|ist|ian|man) persona personne pessoa persone gente gens mensch(en)? leute familia famiglia famille
""")
# What a colour or an origin more often describes, among the words that `PERSON` takes by their ending, or before one.
THING = _nouns(r"""
    hair haired eyed beard shirt dress suit coat collar hat tie belt background shepherd sweater blazer jumper trouser
    sneaker leather flower paper computer water pepper tiger mirror colou?r border letter dinner tower slipper pullover
    poster scooter printer marker burger monitor floor door summer winter river butter ginger silver corner cover powder
    spider loafer lobster charger toaster blender dryer freezer heater container helicopter tractor motor radiator
    refrigerator calculator elevator interior exterior decor labrador terrier retriever panther weather harbor armor
    paint mask cream wash
""")
PICTURE = _nouns("photo photograph picture portrait image headshot selfie clothes clothing wear outfit fashion")
# Colours that are also things: "a cream dress" asks for one, and "face cream" does not.
COLOUR_OR_THING = _any("""
    cream rose olive peach mustard lavender lime orange coral mint rust copper steel skin tan coffee chocolate salmon
    plum wine lemon sand navy
""")
# These name a colour with no second word: "navy" for Navy Blue, but not "sea" for Sea Green.
SHADES = f"{COLOUR_OR_THING}|" + _any(
    "turquoise teal aqua cobalt emerald burgundy crimson scarlet charcoal khaki ivory"
)
PHRASE_END = _any(r"""
    a an the and or of in on at by to as for from with without near beside behind over under into through that who is
    are was has worn his her their asleep awake alone outdoors indoors outside inside \w{3,}ing(?=_(?:a|an|the)\b|$)
""")
