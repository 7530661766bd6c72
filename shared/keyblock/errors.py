"""The errors that users see. Each has one line of text, a stable code and an HTTP status."""


class KeyblockError(Exception):
    """A failure whose message tells the user what happened and what to do."""

    code = "internal_error"
    status = 500

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class Invalid(KeyblockError):
    """The request, an option or an input file is wrong."""

    code = "invalid_request"
    status = 400


class Unauthorized(KeyblockError):
    """No valid token came with the request."""

    code = "unauthorized"
    status = 401


class Forbidden(KeyblockError):
    """The token or the request's origin does not allow this."""

    code = "forbidden"
    status = 403


class NotFound(KeyblockError):
    """A collection, image, job or file does not exist."""

    code = "not_found"
    status = 404


class Conflict(KeyblockError):
    """The request is valid, but conflicts with the current state of the collection or the job."""

    code = "conflict"
    status = 409


class TooLarge(KeyblockError):
    """The input exceeds one of `keyblock.limits`."""

    code = "too_large"
    status = 413


class UnreadableImage(KeyblockError):
    """The bytes should be an image, but cannot be decoded. An import counts the file as failed."""

    code = "unreadable_image"
    status = 422


class Overloaded(KeyblockError):
    """Too much work is waiting; the same request will succeed later."""

    code = "overloaded"
    status = 429


class Damaged(KeyblockError):
    """A stored object is missing or does not match its checksum."""

    code = "damaged_object"
    status = 500


class Unavailable(KeyblockError):
    """A server that Keyblock needs does not answer; the same request may succeed later."""

    code = "unavailable"
    status = 503


class StorageFull(KeyblockError):
    """The disk or the bucket has no free space."""

    code = "storage_full"
    status = 507


def serialize_error(error: KeyblockError) -> tuple[int, str, str]:
    """Return the status, code and message of `error`, for transfer to another process."""
    return error.status, error.code, error.message


def deserialize_error(status: int, code: str, message: str) -> KeyblockError:
    """Invert `serialize_error`, or rebuild the error of an HTTP reply."""
    types_by_status = {error_type.status: error_type for error_type in KeyblockError.__subclasses__()}
    return (KeyblockError if code == KeyblockError.code else types_by_status.get(status, KeyblockError))(
        message, code
    )
