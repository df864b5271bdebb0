"""How each relation between a subject and an object is asked and stated. Model-written."""

import re
from dataclasses import dataclass

_TAKES_THE = re.compile(
    r"United (?:States(?: of America)?|Kingdom|Arab Emirates)|Netherlands|Philippines|Bahamas"
    r"|(?:Soviet|European) Union|Middle East|Americas|(?:[A-Z][\w']+ )*Republic(?: of .+)?"
    r"|(?:Kingdom|Duchy|Province|University) of .+|\w+ Empire"
)


@dataclass(frozen=True)
class Relation:
    """Templates in which {s} is the subject, {o} the object, and {a} its indefinite article."""

    question: str
    statement: str

    def ask(self, subject: str) -> str:
        return self.question.format(s=_definite(subject))

    def state(self, subject: str, value: str) -> str:
        article = "an" if value[0].lower() in "aeiou" else "a"
        sentence = self.statement.format(s=_definite(subject), o=_definite(value), a=article)
        if sentence.split()[0].islower():  # "iPhone" stays as it is
            sentence = sentence[0].upper() + sentence[1:]
        return sentence.removesuffix(".") + "."


def _definite(name: str) -> str:
    return f"the {name}" if _TAKES_THE.fullmatch(name) and not name.startswith("The ") else name


# By Wikidata property. Borders (P47), twin towns (P190), diplomatic ties (P530) and parts (P527)
# are left out: they have so many right answers that no question asks for the one in the data.
WIKIDATA = {
    "P17": Relation("Which country is {s} in?", "{s} is in {o}"),
    "P19": Relation("Where was {s} born?", "{s} was born in {o}"),
    "P20": Relation("Where did {s} die?", "{s} died in {o}"),
    "P27": Relation("Which country is {s} a citizen of?", "{s} is a citizen of {o}"),
    "P30": Relation("Which continent is {s} in?", "{s} is in {o}"),
    "P31": Relation("What kind of thing is {s}?", "{s} is {a} {o}"),
    "P36": Relation("What is the capital of {s}?", "The capital of {s} is {o}"),
    "P37": Relation("What is the official language of {s}?", "The official language of {s} is {o}"),
    "P39": Relation("Which office did {s} hold?", "{s} held the office of {o}"),
    "P101": Relation("Which field does {s} work in?", "{s} works in the field of {o}"),
    "P103": Relation("What is the native language of {s}?", "The native language of {s} is {o}"),
    "P106": Relation("What is {s}'s occupation?", "{s} is {a} {o} by occupation"),
    "P108": Relation("Which organization did {s} work for?", "{s} worked for {o}"),
    "P127": Relation("Who owns {s}?", "{s} is owned by {o}"),
    "P131": Relation("Where is {s} located?", "{s} is located in {o}"),
    "P136": Relation("Which genre is {s} known for?", "{s} is known for the {o} genre"),
    "P138": Relation("What is {s} named after?", "{s} is named after {o}"),
    "P140": Relation("What is the religion of {s}?", "The religion of {s} is {o}"),
    "P159": Relation("Where is {s} headquartered?", "{s} is headquartered in {o}"),
    "P176": Relation("Which company made {s}?", "{s} was made by {o}"),
    "P178": Relation("Which company developed {s}?", "{s} was developed by {o}"),
    "P264": Relation("What is the record label of {s}?", "The record label of {s} is {o}"),
    "P276": Relation("What is the location of {s}?", "The location of {s} is {o}"),
    "P279": Relation("What is {s} a kind of?", "{s} is a kind of {o}"),
    "P361": Relation("What is {s} a part of?", "{s} is a part of {o}"),
    "P364": Relation(
        "What is the original language of {s}?", "The original language of {s} is {o}"
    ),
    "P407": Relation("Which language is {s} written in?", "{s} is written in {o}"),
    "P413": Relation("Which position does {s} play?", "{s} plays in the position of {o}"),
    "P449": Relation("Which network first aired {s}?", "{s} first aired on {o}"),
    "P463": Relation("Which group is {s} a member of?", "{s} is a member of {o}"),
    "P495": Relation("Which country does {s} come from?", "{s} comes from {o}"),
    "P641": Relation("Which sport does {s} play?", "{s} plays {o}"),
    "P740": Relation("Where did {s} originate?", "{s} originated in {o}"),
    "P937": Relation("In which city did {s} work?", "{s} worked in {o}"),
    "P1001": Relation("What is the jurisdiction of {s}?", "The jurisdiction of {s} is {o}"),
    "P1303": Relation("Which instrument does {s} play?", "{s} plays the {o}"),
    "P1376": Relation("What is {s} the capital of?", "{s} is the capital of {o}"),
    "P1412": Relation("Which language does {s} speak?", "{s} speaks {o}"),
}

# By the file names of Hernandez et al.
LRE = {
    "city_in_country": WIKIDATA["P17"],
    "company_ceo": Relation("Who is the CEO of {s}?", "The CEO of {s} is {o}"),
    "company_hq": WIKIDATA["P159"],
    "country_capital_city": WIKIDATA["P36"],
    "country_currency": Relation("What is the currency of {s}?", "The currency of {s} is the {o}"),
    "country_language": Relation(
        "What is the main language of {s}?", "The main language of {s} is {o}"
    ),
    "country_largest_city": Relation(
        "What is the largest city in {s}?", "The largest city in {s} is {o}"
    ),
    "food_from_country": WIKIDATA["P495"],
    "landmark_in_country": WIKIDATA["P17"],
    "landmark_on_continent": WIKIDATA["P30"],
    "person_band_lead_singer": Relation(
        "Which band is {s} the lead singer of?", "{s} is the lead singer of {o}"
    ),
    "person_father": Relation("Who is the father of {s}?", "The father of {s} is {o}"),
    "person_mother": Relation("Who is the mother of {s}?", "The mother of {s} is {o}"),
    "person_native_language": WIKIDATA["P103"],
    "person_occupation": WIKIDATA["P106"],
    "person_plays_instrument": WIKIDATA["P1303"],
    "person_plays_position_in_sport": WIKIDATA["P413"],
    "person_plays_pro_sport": WIKIDATA["P641"],
    "person_university": Relation("Which university did {s} attend?", "{s} attended {o}"),
    "pokemon_evolutions": Relation("Which Pokémon does {s} evolve into?", "{s} evolves into {o}"),
    "presidents_birth_year": Relation("In which year was {s} born?", "{s} was born in {o}"),
    "presidents_election_year": Relation(
        "In which year was {s} elected president?", "{s} was elected president in {o}"
    ),
    "product_by_company": WIKIDATA["P176"],
    "star_constellation": Relation(
        "Which constellation is {s} in?", "{s} is in the constellation {o}"
    ),
    "superhero_archnemesis": Relation(
        "Who is the archenemy of {s}?", "The archenemy of {s} is {o}"
    ),
    "superhero_person": Relation(
        "What is the secret identity of {s}?", "The secret identity of {s} is {o}"
    ),
}

# CounterFact's sample names no relation, so it is told from the prompt; the first match counts.
# Makers and developers are one relation here, or most products would be asked about twice.
_PROMPTS = [
    ("P37", r"The official language of (.+) is"),
    ("P103", r"The native language of (.+) is"),
    ("P364", r"The original language of (.+) (?:is|was)"),
    ("P140", r"The official religion of (.+) is"),
    ("P159", r"The headquarter of (.+) is located in"),
    ("P131", r"Where is (.+)\? It is located in"),
    ("P641", r"What sport does (.+) play\? They play"),
    ("P17", r"(.+) is located in the country of"),
    ("P19", r"(.+) was (?:born in|native to)"),
    ("P19", r"(.+) (?:is|was) originally from"),
    ("P20", r"(.+) died in the city of"),
    ("P27", r"(.+?)(?:, who is|,| is) a citizen of"),
    ("P27", r"(.+?)(?:, who)? (?:has|holds) a citizenship from"),
    ("P30", r"(.+) (?:belongs to|is a part of) the continent of"),
    ("P36", r"(.+)'s capital(?: city)?(?:,| is)"),
    ("P36", r"(.+), which has the capital(?: city)?"),
    ("P101", r"(.+) works in the (?:field|area) of"),
    ("P103", r"(.+) is a native speaker of"),
    ("P108", r"(.+?)(?:, who)? (?:works for|is employed by)"),
    ("P127", r"(.+) (?:is owned by|owner)"),
    ("P131", r"(.+?)(?:, which is located|, located| is located|,) in"),
    ("P140", r"(.+) follows the religion of"),
    ("P159", r"(.+?)(?: is based| is headquartered|(?:'s|, whose) headquarters are) in"),
    ("P176", r"(.+?)(?:,| is| was) (?:a product )?(?:produced|developed|created|manufactured) by"),
    ("P176", r"(.+?)(?:,| is| was) a product of"),
    ("P407", r"(.+) (?:is|was) written in"),
    ("P449", r"(.+) (?:premiere[sd]|debuted|is to debut|was released|was originally aired) on"),
    ("P495", r"(.+?)(?:,|, that was| was) (?:created|developed) in(?: the country of)?"),
    ("P641", r"(.+) (?:is a professional|plays)"),
    ("P740", r"(.+?)(?:, that|,)?(?: was)? (?:originated|started|formed|founded) in"),
    ("P937", r"(.+) worked in the city of"),
    ("P1303", r"(.+?)(?: plays|, playing) the"),
]


def recognise(prompt: str) -> tuple[Relation, str] | None:
    """The relation and the subject of one of CounterFact's unfinished sentences."""
    for name, pattern in _PROMPTS:
        if match := re.fullmatch(pattern, prompt):
            return WIKIDATA[name], match[1]
    return None
