"""The one door to models and services: it holds the keys, meters every call and records it."""

from upslope_workers.gateway.grant import Grant
from upslope_workers.gateway.permit import ITEM_HEADER, Call, Permit
from upslope_workers.gateway.server import Gateway
from upslope_workers.gateway.tape import Tape
from upslope_workers.gateway.upstream import check_access, check_price

__all__ = ["ITEM_HEADER", "Call", "Gateway", "Grant", "Permit", "Tape", "check_access", "check_price"]
