"""uvicorn's quicker HTTP parser, with the limit on headers that only its slower one has."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 65_536


class BoundedProtocol(HttpToolsProtocol):
    _unexplained = 0  # bytes since the last request ended that were not body

    def data_received(self, data: bytes) -> None:
        self._unexplained += len(data)
        super().data_received(data)
        if self._unexplained > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The headers are longer than the limit of {MAX_HEAD:,} bytes")

    def on_body(self, body: bytes) -> None:
        self._unexplained -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._unexplained <= MAX_HEAD:
            self._unexplained = 0
        super().on_message_complete()
