"""Listing a server's variables, so that the user can copy their ids."""

import asyncio
import math
from collections import deque

from asyncua import Client, ua

from drivers.errors import LinkError
from drivers.opcua.session import node_id, raw_number
from drivers.report import NodeReport, ProbeReport

MOST_VARIABLES, MOST_VISITS, LONGEST_S = 500, 2000, 15.0


async def browse(client: Client, start: str | None, report: ProbeReport) -> None:
    """The nearest first, from `start` or else the Objects folder. The server's own diagnostics are left out."""
    try:
        root = await node_id(client, start or f"i={ua.ObjectIds.ObjectsFolder}")
    except ValueError as error:
        raise LinkError(str(error)) from None
    try:
        async with asyncio.timeout(LONGEST_S):
            is_whole = await _walk(client, root, report.nodes)
    except TimeoutError:
        is_whole = False
    report.nodes.sort(key=lambda node: node.path)
    if not is_whole:
        report.hints.append("the server has more nodes than are listed: name a folder in the device's `browse_from`")


async def _walk(client: Client, root: ua.NodeId, found: list[NodeReport]) -> bool:
    """False where a limit ended it."""
    waiting, seen = deque([(root, "")]), {root, ua.NodeId(ua.Int32(ua.ObjectIds.Server))}
    is_whole, variables = True, 0
    while waiting and variables < MOST_VARIABLES and len(seen) < MOST_VISITS:
        parent, path = waiting.popleft()
        children, has_more = await _children(client, parent)
        is_whole &= not has_more
        for child in children:
            node = ua.NodeId(child.NodeId.Identifier, child.NodeId.NamespaceIndex)
            if node in seen or not node.NamespaceIndex:
                continue
            if variables >= MOST_VARIABLES or len(found) >= MOST_VISITS:
                return False
            seen.add(node)
            entry = NodeReport(node=node.to_string(), path=f"{path}/{child.BrowseName.Name}")
            waiting.append((node, entry.path))
            found.append(entry)
            if child.NodeClass == ua.NodeClass.Variable:
                variables += 1
                raw = raw_number(await client.get_node(node).read_data_value(raise_on_bad_status=False))
                if isinstance(raw, str) or not math.isfinite(raw):
                    entry.fault = str(raw)
                else:
                    entry.value = raw
    return is_whole and not waiting


async def _children(client: Client, parent: ua.NodeId) -> tuple[list[ua.ReferenceDescription], bool]:
    """With whether the server holds back more."""
    wanted = ua.BrowseDescription(
        parent,
        ua.BrowseDirection.Forward,
        ua.NodeId(ua.Int32(ua.ObjectIds.HierarchicalReferences)),
        IncludeSubtypes=True,
        NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
        ResultMask=ua.BrowseResultMask.All,
    )
    request = ua.BrowseParameters(RequestedMaxReferencesPerNode=MOST_VISITS, NodesToBrowse=[wanted])
    children: list[ua.ReferenceDescription] = []
    results = await client.uaclient.browse(request)
    while True:
        results[0].StatusCode.check()
        children += results[0].References or ()
        more = results[0].ContinuationPoint
        if not more or len(children) >= MOST_VISITS:
            return children, bool(more)
        results = await client.uaclient.browse_next(ua.BrowseNextParameters(False, [more]))
