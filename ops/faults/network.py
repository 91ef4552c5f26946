"""Hosts in network namespaces of their own, on one bridge, with no way out. They vanish with this process."""

import os
import subprocess

from support import wait_for

HUB = "192.0.2.1"  # of a range that is kept for examples


class Network:
    def __init__(self):
        self._holders = {}
        self.hub = self._namespace("hub")
        self._ip(self.hub, "link add lan type bridge", f"address add {HUB}/24 dev lan", "link set lan up")

    def _namespace(self, name):
        """The command that runs another in it."""
        holder = self._holders[name] = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        wait_for(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self._ip(inside, "link set lo up")
        return inside

    def _ip(self, inside, *commands):
        subprocess.run([*inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def add(self, name):
        inside = self._namespace(name)
        self._ip(
            self.hub,
            f"link add {name} type veth peer name eth0 netns {self._holders[name].pid}",
            f"link set {name} master lan up",
        )
        self._ip(inside, f"address add 192.0.2.{len(self._holders)}/24 dev eth0", "link set eth0 up")
        return inside

    def cut(self, name):
        """Its packets are dropped, and nothing tells it so."""
        self._ip(self.hub, f"link set {name} nomaster")

    def heal(self, name):
        self._ip(self.hub, f"link set {name} master lan")

    def close(self):
        for holder in self._holders.values():
            holder.communicate()
