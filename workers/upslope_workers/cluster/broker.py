"""Celery on Redis, used for delivery alone. A message is JSON, and holds one ticket."""

import logging
from collections.abc import Iterable

from celery import Celery
from kombu.exceptions import OperationalError

from upslope_evidence.board import Delivery

TASK = "upslope.job"
SOCKET_SECONDS = 5
log = logging.getLogger(__name__)


def queue_of(worker: str) -> str:
    return f"upslope.{worker}"


def celery_app(url: str) -> Celery:
    """Late acknowledgement, time limits and revoking are all left off: the board's leases do their work.

    A late-acknowledged task is delivered again if it outlasts the visibility timeout, and crashes its worker if Redis
    restarts under it. Limits and revoking do nothing on threads, and elsewhere leave the task's processes running.
    """
    app = Celery("upslope", broker=url, set_as_current=False, fixups=[])
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_acks_late=False,
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            "socket_timeout": SOCKET_SECONDS,
            "socket_connect_timeout": SOCKET_SECONDS,
            "socket_keepalive": True,
            "max_retries": 0,
        },
        worker_prefetch_multiplier=0,  # A worker's queue holds only jobs that the board has found room for there.
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def deliver(app: Celery, deliveries: Iterable[Delivery]) -> bool:
    """False if the broker is down. The board sends them again, so nothing is lost."""
    try:
        for delivery in deliveries:
            app.send_task(TASK, [delivery.ticket], queue=queue_of(delivery.worker), expires=600)
    except OperationalError as error:
        log.warning("broker unreachable", extra={"error": str(error)})
        return False
    return True
