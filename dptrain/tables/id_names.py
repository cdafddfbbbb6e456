"""What words say about people: the meaning of a column's name, and common first names."""

import re
import unicodedata
from enum import IntEnum


class Meaning(IntEnum):
    """What a name says that its column holds. A higher member is likelier to be a person's id."""

    OTHER = 0  # a time, a place, a kind or a quantity
    UNKNOWN = 1
    SOME_ID = 2  # the id of something that may not be a person, such as `trip_id`
    SUBJECT = 3  # such as `subject`, `child` or `tree`, which may also head a topic, count or kind
    PERSON = 4  # such as `patient` or `id`, which may also head a yes or no
    PERSON_ID = 5  # such as `patient_id` or `mrn`


def _any_of(words: str) -> str:
    """A pattern for any one of the words, each of which may itself be a pattern."""
    return "(?:" + "|".join(words.split()) + ")"


_PERSON = _any_of("""
    patient person individual indiv subj participant respondent user usr customer cust client member
    student pupil learner donor beneficiary enrollee claimant policyholder borrower applicant
    subscriber panell?ist patientin patienten probande?n? teilnehmer kunden? nutzer benutzer
    mitglied personen versicherten? personne individu utilisateur eleve etudiant paciente persona
    individuo participante usuario cliente alumno estudiante pessoa utente aluno paziente persoon
    klant gebruiker deelnemer pasient kund pacjenta? klienta? hasta musteri pasien пациента?
    клиента? пользовател[ья] 患者 病人 用户 客户 顧客 会员 会員 ユーザー 환자 고객 사용자
""")
_SUBJECT = _any_of("""
    subject sub pat pt pp pers resp bene employee emp worker staff child kid infant baby mother mom woman
    man volunteer insured candidate resident citizen voter guest visitor passenger buyer shopper consumer
    owner tenant inmate offender recipient caller player athlete runner rider driver author speaker writer
    reviewer rater judge listener observer taster account acct case mitarbeiter schuler sujet salarie employe
    sujeto empleado funcionario soggetto
    animal rat mouse rabbit dog cow calf horse sheep pig monkey chick bird fish tree plant
""")
_ID = _any_of("""
    id identifier identifiant identificador ident code codigo codice cod key uuid guid hash ref name nom
    nombre nome naam e?mail ид номер 编号 番号 号 姓名 번호
""")
_NUMBER = _any_of("no nr nbr num number nummer numero")
_OF = _any_of("of de del du do da di")
_PERSON_ID = _any_of("""
    usubjid mrn ssn nhs(no|number) medicalrecord(no|number) socialsecurity(no|number) nationalid fullname
    e?mailaddress cpf dni bsn pesel 姓名 氏名 фио
""")
_PLAIN_ID = _any_of("id idno idnr idnum idnumber idcode identifier uid uniqueid studyid recordid seqn e?mail")
_SHORT_ID = _any_of("pid sid eid cid nr login name nom nombre nome naam")
_TIME = _any_of("""
    time timepoint timestamp date datetime year yr quarter month week wk day hour minute period wave visit
    occasion session trial round season age t jahr monat tag datum zeit annee mois jour fecha ano anno mes dia
""")
_OTHER = _any_of(r"""
    (countr|count[yi]|state|provinc|region|district|hospital)\w* \w+(year|month|day) iso population dist sch
    vill nation city town village commune municipality community area zone place location site zip zipcode
    postcode postal fips tract street address station airport origin dest hosp clinic ward icu center centre
    facility provider department dept division school class course store shop branch household hh family fam
    litter pair team doctor physician surgeon nurse teacher manager employer job occupation title role
    industry sector diagnosis diag dx icd cpt drg atc ndc loinc snomed procedure drug product item sku ean upc
    isbn article brand model species variety category type status group grade level treatment trt dose block
    batch plot row col column stratum strata cluster psu question label target score rank count total amount
    price cost income weight height size rate text sentence comment prompt index idx first last given surname
    firstname lastname forename vorname nachname prenom apellido land stadt ort plz gemeinde klinik
    krankenhaus beruf diagnose produkt artikel pays ville hopital metier produit pais ciudad municipio
    provincia estado cidade comune producto produto diagnostico
""")
_SEX = _any_of("sex gender male female geschlecht sexe sexo genero sesso geslacht 性别 性別 пол")
_TRAIT = _any_of(f"""
    {_SEX} age dob birth birthdate birthyear born race ethnicity alter geburtsdatum naissance edad idade eta
    leeftijd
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
    letters = [letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter)]
    plain = unicodedata.normalize("NFC", "".join(letters))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", plain)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def meaning(name: str) -> Meaning:
    """What a column of this name holds, as far as the name tells."""
    spaced = " ".join(words(name))
    joined = spaced.replace(" ", "")
    anyone = f"(?:{_PERSON}|{_SUBJECT})"
    if re.fullmatch(f"{_PERSON_ID}|{_ID}{_OF}?{anyone}", joined):  # mrn, id_del_paciente
        return Meaning.PERSON_ID
    if re.search(rf"(^| ){anyone} ?{_ID}( ?{_NUMBER})?$|(^| ){_PERSON} ?{_NUMBER}$", spaced):  # old_user_id
        return Meaning.PERSON_ID
    if re.fullmatch(f"{_PERSON}|{_PLAIN_ID}", joined):  # patient, id
        return Meaning.PERSON
    if re.fullmatch(f"{_SHORT_ID}|({_NUMBER}{_OF}?)?{anyone}{_NUMBER}?", joined):  # pid, child_no
        return Meaning.SUBJECT
    if re.search(rf"(^| )({_OTHER}|{_TIME}|{_TRAIT})s?({_ID}|{_NUMBER})?( |$)", spaced):  # hospital_id
        return Meaning.OTHER
    if re.search(r"^id |id$", spaced):  # trip_id
        return Meaning.SOME_ID
    return Meaning.UNKNOWN


def is_time(name: str) -> bool:
    """Whether the name is that of a time or an occasion, such as `visit_date` or `wave`."""
    return any(re.fullmatch(f"{_TIME}s?", word) for word in words(name))


def is_trait(name: str) -> bool:
    """Whether the name is that of something that a person has and a place or product lacks, such as `sex`."""
    return any(re.fullmatch(_TRAIT, word) for word in words(name))


def is_sex(name: str) -> bool:
    """Whether the name is that of a person's sex or gender."""
    return re.fullmatch(_SEX, "".join(words(name))) is not None


def has_first_name(text: str) -> bool:
    """Whether one of the text's words is a common first name, and not a saint's as in St Mary."""
    text_words = words(text)
    if {"st", "saint", "san", "santa", "sao", "hospital"}.intersection(text_words):
        return False
    return any(re.fullmatch(_FIRST_NAME, word) for word in text_words)
