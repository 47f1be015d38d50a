"""The controller's feature: every replica serves the webhook, and the leader counts."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from dra.controller.admission import validating
from dra.controller.feature import Context, Feature, NoConfig
from dra.kube.informer import Informer
from drayard.api.devicequota import DEVICE_QUOTAS
from drayard.quota import scope
from drayard.quota.callers import Callers
from drayard.quota.controller import Controller, until_any
from drayard.quota.informers import Pricing, run_all
from drayard.quota.webhook import Webhook


class Quotas(Feature[NoConfig]):
    config_type = NoConfig

    def __init__(self, context: Context, config: NoConfig) -> None:
        super().__init__(context, config)
        self._pricing = Pricing(context.kube)
        self._configurations = scope.informer(context.kube)

    def routes(self) -> Sequence[web.RouteDef]:
        webhook = Webhook(self.context.kube, self._pricing)
        handler = Callers(self._configurations).only_the_api_server(validating(webhook.validate))
        return [web.post(scope.ROUTE, handler)]

    async def run(self) -> None:
        quotas = Informer(self.context.kube, DEVICE_QUOTAS)
        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(quotas.run(), name="the wait for a quota")
            await until_any(quotas)
            watch.cancel()
        await run_all(self._configurations, *self._pricing.informers)

    async def reconcile(self) -> None:
        await Controller(self.context.kube, self._pricing).run()
