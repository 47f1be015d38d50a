"""A device plugin that advertises one id to this machine's kubelet: device_plugin.py RESOURCE ID"""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

FOLDER = "/var/lib/kubelet/device-plugins"


def message(*fields):
    """A protobuf message whose fields, numbered from 1, are each shorter than 128 bytes."""
    return b"".join(bytes([n << 3 | 2, len(field)]) + field for n, field in enumerate(fields, 1))


def main(resource, device):
    stopping, withdrawn = threading.Event(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())

    def list_and_watch(request, context):
        yield message(message(device.encode(), b"Healthy"))
        stopping.wait()
        yield message()  # or the kubelet would remember the device for five minutes
        withdrawn.set()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"unix:{FOLDER}/rival.sock")
    server.start()
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock", options) as kubelet:
        register = kubelet.unary_unary("/v1beta1.Registration/Register")
        register(message(b"v1beta1", b"rival.sock", resource.encode()))
    withdrawn.wait()
    server.stop(grace=5).wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
