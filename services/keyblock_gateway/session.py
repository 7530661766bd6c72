"""Signing the dashboard in and out."""

from flask import Response, request
from pydantic import Field

from keyblock.errors import Unauthorized
from keyblock.validation import Request, Schema, ShortText
from keyblock_gateway.access import AccessControl
from keyblock_gateway.bodies import parse_json_object
from keyblock_gateway.responses import build_json_response
from keyblock_gateway.session_store import SESSION_SECONDS, Level

PATH = "/api/v1/session"


class SignIn(Request):
    """A token to exchange for a cookie."""

    token: ShortText = Field(repr=False)


class Session(Schema):
    """The caller's access level."""

    access: Level
    token_required: bool


def get_session(access: AccessControl) -> Response:
    """Get the caller's access level"""
    return _build_session_response(access, access.get_request_level(request))


def sign_in(access: AccessControl) -> Response:
    """Exchange a token for a browser's cookie"""
    token = SignIn.parse(parse_json_object(request.get_data())).token
    if not access.token_required:
        return get_session(access)
    if (level := access.get_token_level(token.strip())) == "none":
        raise Unauthorized("this is not a token of this server")
    response = _build_session_response(access, level)
    is_tls = request.headers.get("X-Forwarded-Proto") == "https" or str(request.origin).startswith("https:")
    # The new cookie overwrites any present one, which could then never be signed out.
    access.sessions.revoke_session(request.cookies)
    name, value = access.sessions.create_session(level)
    response.set_cookie(name, value, SESSION_SECONDS, secure=is_tls, httponly=True, samesite="Strict")
    return response


def sign_out(access: AccessControl) -> Response:
    """Revoke the cookie"""
    if not access.token_required:
        return get_session(access)
    response = _build_session_response(access, "none")
    if name := access.sessions.revoke_session(request.cookies):
        response.delete_cookie(name, httponly=True, samesite="Strict")
    return response


def _build_session_response(access: AccessControl, level: Level) -> Response:
    return build_json_response(Session(access=level, token_required=access.token_required))


VIEWS = {"GET": get_session, "POST": sign_in, "DELETE": sign_out}
