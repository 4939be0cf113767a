"""The wire formats of model APIs. Each module lists one API's routes, and says how to read their requests."""

from upslope_workers.gateway.formats import anthropic, bedrock, gemini, ollama, openai
from upslope_workers.gateway.formats.route import Route

__all__ = ["ROUTES", "Route"]

ROUTES = {route.name: route for api in (openai, anthropic, gemini, bedrock, ollama) for route in api.ROUTES}
