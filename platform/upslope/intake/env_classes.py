"""Telling the settings in a .env file from its secrets, by name and by value."""

import re
from enum import Enum

from upslope_evidence.experiment import Experiment
from upslope_workers.gateway.providers import provider_of
from upslope_workers.stand_ins import WITHHELD
from upslope_workers.workspace.keys import find_keys, is_placeholder, looks_random
from upslope_workers.workspace.masking import GATEWAY_VARIABLES


class Class(Enum):
    SETTING = "setting"
    SECRET = "secret"
    UNKNOWN = "unknown"


# These describe the user's machine, or Upslope itself. In a sandbox they would only break its paths and its gateway.
HOST_VARIABLE = re.compile(
    r"PATH|HOME|PWD|TMPDIR|VIRTUAL_ENV|PYTHON(PATH|HOME)|(LD|UPSLOPE)_\w+|(CUDA|NVIDIA)_VISIBLE_DEVICES"
    r"|(HTTPS?|ALL|NO|OPENAI)_PROXY|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE"
    r"|XDG_\w+|(HF|TORCH|SENTENCE_TRANSFORMERS)_HOME|(HF_HUB|HUGGINGFACE_HUB|TRANSFORMERS)_CACHE|TIKTOKEN_CACHE_DIR",
    re.IGNORECASE,
)
_SECRET_WORD = re.compile(
    r"PASSW(OR)?D|PASSPHRASE|(?<!NO)SECRET(?!AR)|CREDENTIAL|WEBHOOK|(^|_)(DSN|CREDS|PWD|PW|BEARER)(_|$)"
    r"|(API|ACCESS|PRIVATE|SIGNING|ENCRYPTION|LICEN[CS]E|MASTER|AUTH|SERVICE|SUBSCRIPTION)_?KEY(?!WORD)"
    r"|(API|ACCESS|AUTH|REFRESH|SESSION|BOT|HF|HUB|GITHUB|GH|SLACK)_?TOKEN(_|$)"
)
_DOUBTFUL_WORDS = {"KEY", "KEYS", "TOKEN", "PASS", "AUTH", "AUTHORIZATION", "SALT", "PEPPER", "COOKIE", "PAT", "PIN"}
# As the last word of a name, these say that the value is about a secret, as in PASSWORD_MIN_LENGTH, and is not one.
_ABOUT_A_SECRET = re.compile(
    r"_(LIMIT|LENGTH|LEN|SIZE|COUNT|BUDGET|OVERLAP|RATE|RATIO|THRESHOLD|TTL|TIMEOUT|EXPIRY|SECONDS|MINUTES|HOURS|DAYS"
    r"|RETRIES|MODE|TYPE|METHOD|SCHEME|PROVIDER|ALGORITHM|ENCODING|MODEL|NAME|FIELD|COLUMN|PREFIX|FILE|DIR|PATH)$"
)
_ORDINARY_USE = re.compile(
    r"(^|_)(MAX|MIN|PER|NUM|PAD|EOS|BOS|SEP|UNK|CLS|MASK|STOP|START|END)_(\w+_)?TOKEN"
    r"|(^|_)(SORT|PARTITION|CACHE|GROUP|TEXT|INPUT|OUTPUT|LABEL|CONTENT|ID|MEMORY|METADATA)_KEYS?$"
    r"|(^|_)(FIRST|SECOND|SINGLE|MULTI|TWO)_PASS|(^|_)PASS_(AT|K|MARK|SCORE)"
)
_SWITCH = re.compile(r"|true|false|yes|no|on|off|none|null|0|1", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_SECRET_VALUE = re.compile(
    r"://[^\s/@]*:[^\s/]+@|://[^\s/@:]{16,}@|PRIVATE KEY|://hooks\.|/webhook\w*/\S"
    r"|(pass(word|wd)?|pwd|secret|api[_-]?key|authorization)[\"']?(=|\s*:\s*[\"'])"
    r"|[?&](\w*token|key|sig|signature|code)=|^(Bearer|Basic) [\w.=+/-]{12,}$",
    re.IGNORECASE,
)
_LIKE_A_PASSWORD = re.compile(r"(?=.*[A-Za-z])(?=.*\d)(?=.*[!#%^&*$]|[^.]*@[^.]*$)[^\s/,()\[\]{}\\|]{8,}")
_FINE_TUNED_MODEL = re.compile(r"ft:[\w.-]+(:[\w.-]*){3,4}")
# These mark which of a provider's variables carry the gateway's address and key.
_ADDRESS = "<address>"
_KEY = "<key>"
_PROVIDER_KEY = re.compile(r"(OPENAI|ANTHROPIC)_(?:API_)?(?:KEY|AUTH_TOKEN)")
_PROVIDER_ADDRESS = re.compile(r"(OPENAI|ANTHROPIC)_(?:API_)?(?:BASE_URL|BASE|URL)")
_PROVIDER_HOST = re.compile(r"https://api\.(openai|anthropic)\.com(/v1)?/?")


def classify(name: str, value: str) -> Class:
    """Only what is plainly one or the other is classed, since a wrong guess leaks a secret or changes the seed."""
    if _SWITCH.fullmatch(value):
        return Class.SETTING
    if find_keys(value.encode()) or _SECRET_VALUE.search(value):
        return Class.SECRET
    if _FINE_TUNED_MODEL.fullmatch(value):
        return Class.SETTING
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
    is_number = bool(_NUMBER.fullmatch(value)) and len(value.partition(".")[0]) < 16
    is_odd = not is_number and bool(looks_random(value) or _LIKE_A_PASSWORD.fullmatch(value))
    if not (_ABOUT_A_SECRET.search(words) or _ORDINARY_USE.search(words)):
        if _SECRET_WORD.search(words):
            return Class.SECRET
        if _DOUBTFUL_WORDS & set(re.split(r"[_\d]+", words)):
            return Class.SECRET if is_odd or is_placeholder(value) else Class.UNKNOWN
    return Class.UNKNOWN if is_odd else Class.SETTING


def gateway_variable(name: str, value: str, experiment: Experiment) -> str | None:
    """The variable of the gateway's that takes this one's place, if it holds a model's key or address."""
    if match := _PROVIDER_KEY.fullmatch(name.upper()):
        return f"{match[1]}_API_KEY"
    if match := _PROVIDER_ADDRESS.fullmatch(name.upper()) or _PROVIDER_HOST.fullmatch(value):
        return f"{match[1].upper()}_BASE_URL"
    for model in experiment.scoring_models:
        variables = provider_of(model).variables(_ADDRESS, _KEY)
        if any(mark in variables.get(name.upper(), "") for mark in (_ADDRESS, _KEY)):
            return name.upper()
        vendor = "ANTHROPIC" if model.provider == "anthropic" else "OPENAI"
        if name == model.api_key_env or name.upper() in provider_of(model).key_variables:
            return f"{vendor}_API_KEY"
        address = value.rstrip("/")
        if address and address == (model.base_url or provider_of(model).default_address).rstrip("/"):
            alike = (each for each, text in variables.items() if text.endswith("/v1") == address.endswith("/v1"))
            return next((each for each in alike if _ADDRESS in variables[each]), f"{vendor}_BASE_URL")
    whole = (key.kind for key in find_keys(value.encode()) if (key.start, key.end) == (0, len(value)))
    return GATEWAY_VARIABLES.get(next(whole, ""))


def provider_defaults(experiment: Experiment) -> set[str]:
    """The variables, such as an API's version, for which the gateway sets a value unless the program has one."""
    variables = (each for m in experiment.scoring_models for each in provider_of(m).variables(_ADDRESS, _KEY).items())
    return {name for name, value in variables if _ADDRESS not in value and _KEY not in value}


def is_withheld(name: str, experiment: Experiment) -> bool:
    """Whether a variable is left out of sandboxes, because it would break their paths or lead past the gateway."""
    providers = map(provider_of, experiment.scoring_models)
    return bool(HOST_VARIABLE.fullmatch(name)) or any(name in each.withheld_variables for each in providers)


def stand_in(value: str) -> str:
    """A value of the same type that holds nothing of the secret, so that code which validates it still starts."""
    if value.isdigit():
        return "0"
    if value.startswith(("{", "[")) and value.endswith(("}", "]")):
        return value[0] + value[-1]
    if re.match(r"[a-z][a-z0-9+]{0,30}://", value):
        return f"{value.partition(':')[0]}://{WITHHELD}:{WITHHELD}@{WITHHELD}.invalid/0"
    return WITHHELD
