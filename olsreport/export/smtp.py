"""Sends a message through the user's own SMTP server."""

import base64
import os
import smtplib
import ssl
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from olsreport.errors import InputError, SendError
from olsreport.export.message import DRAFT_HEADER, Envelope, compose_message
from olsreport.formatting import join_list, sanitize_text
from olsreport.report.report import Report

ENV_PREFIX = "OLSREPORT_SMTP_"
DEFAULT_PORTS = {"starttls": 587, "tls": 465, "none": 25}
TIMEOUT_SECONDS = 60
PASSWORD_MECHANISMS = ("PLAIN", "LOGIN", "CRAM-MD5")


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    security: str
    timeout: float
    user: str
    password: str = field(repr=False)
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls, envelope: Envelope) -> Server:
        """Return the server that the environment configures. Raise `InputError` if it or `envelope` is incomplete."""

        def get_setting(name: str) -> str:
            return os.environ.get(ENV_PREFIX + name, "")

        if not (envelope.sender and (envelope.to or envelope.cc)):
            raise InputError("--send needs --from and --to.")
        if not get_setting("HOST"):
            raise InputError(f"--send needs your mail server's name in the environment variable {ENV_PREFIX}HOST.")
        security = get_setting("SECURITY").lower() or (
            "tls" if get_setting("PORT") == str(DEFAULT_PORTS["tls"]) else "starttls"
        )
        if security not in DEFAULT_PORTS:
            raise InputError(f"{ENV_PREFIX}SECURITY must be {join_list(DEFAULT_PORTS, conjunction='or')}.")
        user, password, token = get_setting("USER"), get_setting("PASSWORD"), get_setting("TOKEN").strip()
        if bool(password) + bool(token) != bool(user):
            raise InputError(f"To log in, set {ENV_PREFIX}USER and either {ENV_PREFIX}PASSWORD or {ENV_PREFIX}TOKEN.")
        if user and security == "none":
            raise InputError(
                f"A password or token is never sent without TLS. Set {ENV_PREFIX}SECURITY to starttls or tls."
            )
        try:
            port, timeout = (
                int(get_setting("PORT") or DEFAULT_PORTS[security]),
                float(get_setting("TIMEOUT") or TIMEOUT_SECONDS),
            )
        except ValueError:
            port = timeout = 0
        if not (0 < port < 65536 and 0 < timeout < 1e6):
            raise InputError(f"{ENV_PREFIX}PORT must be a port number, and {ENV_PREFIX}TIMEOUT a number of seconds.")
        return cls(get_setting("HOST"), port, security, timeout, user, password, token)

    def send(self, report: Report, envelope: Envelope) -> None:
        if report.result.cross_check.status == "disagrees":
            raise SendError("A report whose cross-check disagrees is not sent.")
        message = compose_message(report, envelope)
        del message[DRAFT_HEADER]
        message["Date"] = formatdate(localtime=True)
        message["Message-ID"] = make_msgid(domain=envelope.sender[0].domain)
        try:
            refused, outcome = self._deliver_message(message), "The others were sent the message."
        except smtplib.SMTPRecipientsRefused as error:
            refused, outcome = error.recipients, "Nobody was sent the message."
        except (OSError, UnicodeError) as error:
            raise self._make_error(
                f"Sending through {self.host}:{self.port} failed: {self._describe_error(error)}."
            ) from None
        if refused:
            recipients = join_list((f"{address} ({_format_reply(*reply)})" for address, reply in refused.items()), 50)
            raise self._make_error(f"{self.host} refused {recipients}. {outcome}")

    def _deliver_message(self, message: EmailMessage) -> dict[str, tuple[int, bytes]]:
        context = ssl.create_default_context()
        if self.security == "tls":
            connection: smtplib.SMTP = smtplib.SMTP_SSL(self.host, self.port, timeout=self.timeout, context=context)
        else:
            connection = smtplib.SMTP(self.host, self.port, timeout=self.timeout)
        with closing(connection):
            if self.security == "starttls":
                connection.starttls(context=context)
            if self.user:
                self._log_in(connection)
            refused = connection.send_message(message)
            with suppress(OSError):  # the message is already delivered if QUIT fails
                connection.quit()
        return refused

    def _log_in(self, connection: smtplib.SMTP) -> None:
        connection.ehlo()
        if self.token:
            connection.auth("XOAUTH2", self._answer_xoauth2)
            return
        # Offer one mechanism. smtplib would retry with the others, and lose the reply if the server disconnects.
        advertised = connection.esmtp_features.get("auth", "").split()
        connection.esmtp_features["auth"] = next((name for name in PASSWORD_MECHANISMS if name in advertised), "")
        connection.login(self.user, self.password)

    def _answer_xoauth2(self, challenge: bytes | None = None) -> str:
        """Return the SASL response. A `challenge` means failure, which the server explains after an empty reply."""
        return f"user={self.user}\x01auth=Bearer {self.token}\x01\x01" if challenge is None else ""

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
            return f"the server timed out, with no answer in {self.timeout:g} seconds"
        match error:
            case smtplib.SMTPAuthenticationError():
                reason, secret = _format_reply(error.smtp_code, error.smtp_error), "TOKEN" if self.token else "PASSWORD"
                return f"the login was refused ({reason}). Check {ENV_PREFIX}USER and {ENV_PREFIX}{secret}"
            case smtplib.SMTPResponseException():
                return f"the server answered {_format_reply(error.smtp_code, error.smtp_error)}"
            case smtplib.SMTPServerDisconnected():
                return "the server dropped the connection"
            case ssl.SSLCertVerificationError():
                return f"its certificate is not trusted ({error.verify_message}). SSL_CERT_FILE can name an authority"
            case UnicodeError():
                return "the host, user, password or token has a character that SMTP cannot carry"
        return str(error).rstrip(".")

    def _make_error(self, text: str) -> SendError:
        """Return an error with the credentials redacted from `text`. Servers can echo them, verbatim or in base64."""
        if secret := self.password or self.token:
            payloads = (self._answer_xoauth2(), f"\0{self.user}\0{secret}", secret)
            for encoding in (*(base64.b64encode(os.fsencode(payload)).decode() for payload in payloads), secret):
                text = text.replace(encoding, "[hidden]")
        return SendError(sanitize_text(text))


def _format_reply(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"
