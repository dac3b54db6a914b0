"""Usage: mcp_client.py ROWMAKE MCP_URL, in a project that holds the fraud demo."""

import asyncio
import sys

from mcp.client.session import ClientSession
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client


async def check(name, transport):
    async with transport as streams, ClientSession(*streams[:2]) as session:
        assert "resolve_card" in (await session.initialize()).instructions
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert tools["resolve_card"].annotations.read_only_hint
        assert "push_swipe" not in tools
        found = await session.call_tool("resolve_card", {"card_id": "C-4471"})
        assert found.content[0].text == "C-4471 is owned by CU-8842"
        assert (await session.call_tool("resolve_card", {})).is_error
        rows = await session.call_tool(
            "query", {"query": "RETURN F := 1;", "structured": True}
        )
        assert rows.structured_content["dataframe"] == [{"F": 1}]
    print(name, "works")


binary, url = sys.argv[1:]
asyncio.run(
    check("stdio", stdio_client(StdioServerParameters(command=binary, args=["mcp"])))
)
asyncio.run(check("http", streamable_http_client(url)))
