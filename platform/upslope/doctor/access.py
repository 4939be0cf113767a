"""Whether keys, models, prices, services and GPUs are in order. Nothing here is paid for."""

import asyncio
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import aiohttp
from yarl import URL

from upslope.doctor.findings import Chart
from upslope.review.words import count_of, dollars
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment, Resources
from upslope_evidence.fleet import suitable
from upslope_evidence.model_spec import ModelSpec, Service
from upslope_workers import gpus
from upslope_workers.gateway.pricing import Pricing
from upslope_workers.gateway.providers import PROVIDERS
from upslope_workers.gateway.upstream import (
    PROBE_SECONDS,
    Upstream,
    model_upstream,
    probe,
    service_upstream,
)
from upslope_workers.sandbox import Sandbox
from upslope_workers.sandbox.cuda import check_cuda

KEY_VARIABLES = tuple(dict.fromkeys(provider.key_variables[0] for provider in PROVIDERS.values()))


def check_keys(chart: Chart) -> None:
    """For when there is no experiment to say which are needed."""
    if given := [name for name in KEY_VARIABLES if os.environ.get(name)]:
        chart.note("keys", f"Set: {', '.join(given)}.")
    else:
        chart.note("keys", f"None of {', '.join(KEY_VARIABLES)} is set. Hosted models need one.", "warning")


def check_gpus(chart: Chart, needs: Resources) -> None:
    found = gpus.discover()
    words = ", ".join(f"{gpu.name} ({gpu.memory_gb:g} GB)" for gpu in found) or "None found"
    if needs.gpus and not found:
        words += f": {gpus.why_none()}"
    with chart.checking("GPUs"):
        if (count := len(suitable(found, needs))) < needs.gpus:
            message = f"{words}. A trial needs {needs}, and {count} fit. Ask for less, or use a cluster."
            raise InputError(message, key="resources")
        chart.note("GPUs", f"{words}. A trial needs {count_of(needs.gpus, 'GPU') if needs.gpus else 'none'}.")


async def check_cuda_starts(
    chart: Chart, sandbox: Sandbox, experiment: Experiment, mounts: Sequence[Path] = ()
) -> bool:
    """Tries each GPU that a trial could be given. Returns whether none of them has a problem."""
    before = chart.problems
    for gpu in suitable(gpus.discover(), experiment.resources) if experiment.resources.gpus else ():
        with chart.checking("CUDA"):
            if await check_cuda(sandbox, [gpu], experiment.run.env, mounts):
                chart.note("CUDA", f"It starts on {gpu.name} ({gpu.uuid}) in the sandbox.")
            else:
                chart.note("CUDA", f"{gpu.name} was not tried, because the image has no Python.", "warning")
    return chart.problems == before


async def check_models(chart: Chart, experiment: Experiment) -> bool:
    """Returns whether those that scoring calls are in order."""
    uses: dict[ModelSpec, list[str]] = {}
    named = [("workflow", model) for model in experiment.models.workflow] + [("judge", experiment.models.judge)]
    for role, model in (*named, *experiment.search_models.items()):
        if model:
            uses.setdefault(model, []).append(role)
    working = set()
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=PROBE_SECONDS)) as session:
        for model, roles in uses.items():
            with chart.checking("model"):
                await _check_model(chart, session, model, f"{model.name} ({', '.join(roles)})")
                working.add(model)
    return working >= set(experiment.scoring_models)


async def check_services(chart: Chart, services: dict[str, Service]) -> bool:
    before = chart.problems
    for name, service in services.items():
        with chart.checking("service"):
            upstream = service_upstream(name, service)
            await _knock(upstream, f"services.{name}")
            secret = f", and {service.secret_env} is set" if service.secret_env else ""
            chart.note(
                "service", f"{name}: {'its proxy' if upstream.proxy else service.url} takes connections{secret}."
            )
    return chart.problems == before


async def _check_model(chart: Chart, session: aiohttp.ClientSession, model: ModelSpec, title: str) -> None:
    if model.provider == "local":
        if not find_spec("xllamacpp"):
            raise InputError(f"{model.name} needs the local extra: pip install 'upslope[local]'", key=model.name)
        return chart.note("model", f"{title} runs on this machine, for nothing. It is loaded when first needed.")
    upstream, pricing = model_upstream(model), Pricing(model)
    listed = await probe(session, model, upstream)
    # A thousand tokens, since a million would be priced as a long context.
    prices = [dollars(1000 * pricing.usd(*tokens)) for tokens in ((1000, 0), (0, 1000))]
    price = f"A million tokens cost up to {prices[0]} in and {prices[1]} out."
    if pricing.is_free:
        price = "It is free, so only budget.tokens bounds it."
    # Vendors list a dated name for an alias, and list by the page.
    if listed and not any(name.startswith(model.model) for name in listed):
        others = ", ".join(sorted(listed)[:6])
        chart.note("model", f"{title}: {upstream.address} lists {others:.200}, but not this name. {price}", "warning")
    else:
        key = f", and does not refuse {upstream.variable}" if upstream.secret else ""
        chart.note("model", f"{title}: {upstream.address} answers{key}. {price}")
    return None


async def _knock(upstream: Upstream, key: str) -> None:
    """Only a connection is made, since any request may be charged for."""
    url = URL(upstream.proxy or upstream.address)
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            _, writer = await asyncio.open_connection(url.host, url.port)
            writer.close()
    except OSError:
        advice = "Start it, or correct its address."
        raise InputError(
            f"The {upstream.label} cannot be reached at {url.host}:{url.port}. {advice}", key=key
        ) from None
