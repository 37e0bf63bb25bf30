"""The gateway's life: starting once, its connections, its scheduler, and an honest `gateway status`."""

import fcntl
import signal
import time

from support.resident import ResidentCase, echo
from support.server import PATIENCE


class Health(ResidentCase):
    def status_with(self, *codes):
        """Returns the status once it has just these errors, as the gateway reports a few times a second."""
        due = time.monotonic() + PATIENCE / 2
        while (result := self.batchcode("gateway", "status", "--json")).codes("critical") != list(codes):
            self.assertLess(time.monotonic(), due, result)
            time.sleep(0.05)
        self.assertEqual(result.returncode, int(bool(codes)))
        return result

    def test_it_runs_once_a_home_with_no_channel_and_no_key(self):
        self.home.update_profile("mock", api_key="")
        self.status_with("GATEWAY_DOWN")
        gateway = self.gateway()

        self.assertEqual(self.status_with().json["pid"], gateway.pid)
        self.assertIn("outbox: pending=0, delivered=0, failed=0", self.ok("gateway", "status").stdout)
        self.assert_failed(self.batchcode("gateway"), "BUSY", 3)
        gateway.kill()
        self.status_with("GATEWAY_DOWN")

        self.with_feishu()
        self.assert_failed(self.batchcode("gateway"), "MISSING_API_KEY", 2)

    def test_a_stalled_scheduler_and_a_frozen_process_are_not_healthy(self):
        self.add_job("job", "ask", "hello", due_since=None)
        with open(self.home.path / "locks/cron.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.with_feishu()
            gateway = self.gateway(until="CHANNEL_LIVE")
            self.status_with("SCHEDULER_STALLED")
        self.status_with()

        gateway.send_signal(signal.SIGSTOP)
        self.edit("gateway/status.json", ticked=time.time() - 60)
        self.status_with("SCHEDULER_STALLED")
        self.edit("gateway/status.json", time=time.time() - 60)
        self.status_with("GATEWAY_DOWN")

    def test_a_silent_connection_shows_as_down_and_is_reopened(self):
        self.with_feishu().ping_seconds = 0.2
        gateway = self.gateway(until="CHANNEL_LIVE")
        self.status_with()

        self.feishu.answers_pings = False
        gateway.wait_for("did not answer a ping")
        self.assertEqual(self.status_with("CHANNEL_DOWN").json["channels"], {"feishu": "down"})
        self.feishu.answers_pings = True
        self.status_with()
        self.assertGreater(self.feishu.upgrades, 1)

    def test_a_refusal_is_shown_and_a_channel_follows_its_settings(self):
        self.with_feishu().handshake_refusal = {
            "handshake-status": 403,
            "handshake-msg": "app is not published",
        }
        gateway = self.gateway(until="CHANNEL_DOWN")
        self.assertIn("app is not published", gateway.log)
        self.ok("channels", "disable", "feishu")
        self.assertEqual(self.status_with().json["channels"], {})

        self.with_feishu().say("hello")
        self.assertEqual(self.feishu.wait_for(1), ["echo: hello"])

    def test_a_message_that_cannot_be_read_is_logged_and_holds_up_no_other(self):
        del self.with_feishu().events[self.feishu.say("odd")]["event"]["sender"]
        del self.with_telegram().say("odd")["chat"]
        gateway = self.gateway()

        for service in (self.feishu, self.telegram):
            service.say("sound")
            self.assertEqual(service.wait_for(1), ["echo: sound"])
        gateway.wait_for("MESSAGE_UNREADABLE", 2)

    def test_it_runs_jobs_beside_a_damaged_one_and_a_signal_leaves_a_run_to_be_resumed(self):
        self.with_feishu()
        self.write("home/state/cron/broken.json", "")
        self.provider.script((gate := self.provider.gate()).hold(echo))
        gateway = self.gateway(until="JOB_CORRUPT")
        self.assertIn("broken.json is damaged", self.status_with("GATEWAY_STUCK").stderr)
        self.add_job(
            "news", "--deliver=feishu:oc_news", "--", "ask", "news", schedule="--at=2s", due_since=None
        )
        gate.wait_for()

        self.assertEqual(gateway.stop(), 0)
        self.assertEqual((self.job("news")["state"], self.feishu.sends), ("interrupted", 0))
        self.gateway(until="JOB_ENDED")
        self.assertEqual(self.feishu.wait_for(1), ["echo: news"])
        self.assertEqual((self.job("news")["state"], len(self.home.names)), ("done", 1))
