"""Installing Pipeyard in hosts, shells and Pi."""

from ...bus.contracts import onboard
from .requester import Requester


async def install(
    asker: Requester, hosts: list[str] | None = None, *, remove: bool = False, dry_run: bool = False
) -> onboard.Report:
    """Install Pipeyard in these hosts, or those detected, and trust this project. See the report's `problems`."""
    wish = onboard.Onboard(asker.context, hosts or [], None, remove, dry_run)
    return (await asker.bus.ask(onboard.ONBOARD(wish))).value


async def aliases(
    asker: Requester, shells: list[str] | None = None, *, remove: bool = False, dry_run: bool = False
) -> onboard.Report:
    """Install the aliases mcp-pipe and cpipe in these shells, or in those in use."""
    wish = onboard.Aliases(asker.context, shells or [], remove, dry_run)
    return (await asker.bus.ask(onboard.ALIASES(wish))).value


async def pi_bridge(asker: Requester, *, remove: bool = False, dry_run: bool = False) -> list[str]:
    """Install the bridge extension in Pi. Gives a line for each change."""
    return (
        await asker.bus.ask(onboard.PI_EXTENSION(onboard.PiExtension(asker.context, remove, dry_run)))
    ).value
