"""The keys of the application state that handlers share."""

from aiohttp import web

from spamd.pipeline.processor import MessageProcessor
from spamd.protocols.connection_limiter import ConnectionLimiter

PROCESSOR = web.AppKey("processor", MessageProcessor)
LIMITER = web.AppKey("limiter", ConnectionLimiter)
