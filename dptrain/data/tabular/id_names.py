"""What words say about people: the meaning of a column's name, and common first names."""

import re
import unicodedata
from enum import IntEnum


class Meaning(IntEnum):
    """What a name says that its column holds. A higher member is likelier to be a person's id."""

    OTHER = 0  # a time, a place, a kind or a quantity
    UNKNOWN = 1
    LABEL = 2  # the id or name of something, such as `trip_id` or `name`
    SUBJECT = 3  # a word such as `patient`, which may also head a count or a yes or no
    PERSON_ID = 4  # such as `patient_id`, `mrn` or `id`


def _any_of(words: str) -> str:
    """A pattern for any one of the words, each of which may itself be a pattern."""
    return "(?:" + "|".join(words.split()) + ")"


_WHO = _any_of("""
    patient pat pt person pers people individual indiv ind subject subj sub participant respondent resp user
    usr customer cust client member employee emp worker staff student pupil learner child kid infant baby
    mother mom woman man donor volunteer beneficiary bene enrollee claimant policyholder insured borrower
    applicant candidate resident citizen voter guest visitor passenger subscriber buyer player athlete driver
    author speaker writer reviewer rater judge listener account acct case
    animal rat mouse dog cow pig chick bird tree plant firm company
    patientin patienten proband probanden teilnehmer kunde kunden nutzer benutzer mitarbeiter mitglied
    personen schuler versicherten personne individu sujet utilisateur eleve etudiant salarie employe
    paciente persona individuo sujeto participante usuario cliente empleado alumno estudiante pessoa utente
    aluno funcionario paziente soggetto persoon klant gebruiker deelnemer pasient kund pacjenta? klienta?
    hasta musteri pasien пациента? клиента? пользовател[ья] 患者 病人 用户 客户 顧客 会员 会員 환자 고객
""")
_ID = _any_of("""
    id ids identifier identifiant identificador ident no nr nbr num number nummer numero code codigo codice
    cod key sk uuid guid hash ref name nom nombre nome naam ид номер 编号 番号 号 姓名 번호
""")
_OF = _any_of("of de del du do da di")
_OWN_ID = _any_of("""
    id idno idnum idnumber idcode pid uid u?subjid sid ptid eid seqn mrn ssn npi nhs(no|number)
    medicalrecord(no|number) socialsecurity(no|number) nationalid studyid recordid uniqueid e?mail(address)?
    correo courriel login fullname cpf dni bsn pesel 姓名 氏名 фио
""")
_TIME = _any_of("""
    time timepoint timestamp date datetime year yr quarter month week wk day hour minute period wave visit
    occasion session trial round season age t jahr monat tag datum zeit annee mois jour fecha ano anno mes dia
    data
""")
_OTHER = _any_of("""
    country nation state province region county district city town village commune municipality area zone
    place location site zip zipcode postcode postal fips tract street address station airport origin dest
    hospital hosp clinic ward center centre facility provider department dept school class store shop branch
    household hh family fam team doctor physician teacher job occupation title role industry diagnosis dx icd
    procedure drug product item sku article brand model species category type status group grade level
    treatment trt dose block batch plot stratum cluster question label target score count total amount price
    cost income weight height size rate text sentence comment prompt index idx
    land stadt ort plz gemeinde klinik beruf diagnose produkt artikel pays ville hopital metier produit pais
    ciudad municipio provincia estado cidade comune producto produto diagnostico
""")
_TRAIT = _any_of("""
    sex gender male female age dob birth birthdate birthyear born race ethnicity geschlecht alter geburtsdatum
    sexe naissance sexo genero edad idade sesso eta geslacht leeftijd
""")
_FIRST_NAME = _any_of("""
    aaron adam ahmed alan alex ali alice amanda amy ana andrea andrew ann anna anne anthony antonio barbara
    ben bob brian carlos carol charles chris daniel david edward elena elizabeth emily emma eric fatima
    francesco frank george giulia giuseppe hannah hans helen henry hiroshi ivan jack james jan jane jason jean
    jennifer jessica joao joe john jose joseph juan julia karen kevin laura linda lisa lucas luis marco maria
    marie mark mary matthew michael mike mohammed muhammad nancy olga olivia omar patricia paul pedro peter
    pierre priya rahul richard robert sandra sara sarah sofia sophie stefan steven susan thomas tom wei
    william yuki
""")


def words(text: str) -> list[str]:
    """The words of a name in lower case, without accents or digits. A capital starts a new word."""
    letters = [each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each)]
    plain = unicodedata.normalize("NFC", "".join(letters))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", plain)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def meaning(name: str) -> Meaning:
    """What a column of this name holds, as far as the name tells."""
    spaced = " ".join(words(name))
    joined = spaced.replace(" ", "")
    if re.fullmatch(rf"{_OWN_ID}|{_ID}{_OF}?{_WHO}", joined):
        return Meaning.PERSON_ID
    if re.search(rf"(^| ){_WHO}( ?({_ID}|e ?mail)){{1,2}}$", spaced):
        return Meaning.PERSON_ID
    if re.fullmatch(_WHO, joined):
        return Meaning.SUBJECT
    if re.search(rf"(^| )({_OTHER}|{_TIME}|{_TRAIT})s?{_ID}?( |$)", spaced):
        return Meaning.OTHER
    if re.search(rf"(^| )({_ID}|{_OWN_ID})( |$)|id$", spaced):
        return Meaning.LABEL
    return Meaning.UNKNOWN


def is_time(name: str) -> bool:
    """Whether the name is that of a time or an occasion, such as `visit_date` or `wave`."""
    return any(re.fullmatch(f"{_TIME}s?", word) for word in words(name))


def is_trait(name: str) -> bool:
    """Whether the name is that of something that a person has and a place or product lacks, such as `sex`."""
    return any(re.fullmatch(_TRAIT, word) for word in words(name))


def has_first_name(text: str) -> bool:
    """Whether one of the text's words is a common first name."""
    return any(re.fullmatch(_FIRST_NAME, word) for word in words(text))
