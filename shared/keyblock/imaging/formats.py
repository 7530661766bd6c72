"""Detecting a file's type from its name and its first bytes."""

import functools
import posixpath
import re
from collections.abc import Collection

HEAD_BYTES = 512
BACKUP_MANIFEST, BACKUP_END = "manifest", "end"
"""The first and the last member of an archive from `keyblock export`."""
_SUPPORTED_FORMATS = "JPEG, PNG, TIFF, WebP, GIF, BMP, AVIF or HEIC"

_IMAGE_SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<bmp>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)"
    # An ISO media file lists its brands, and AVIF may give a generic one first.
    rb"|(?P<avif>....ftyp(?:avi[fs]|m[is]f1(?:....){1,8}avi[fs]))|(?P<heic>....ftyp(?:he[iv][cxms]|m[is]f1))",
    re.DOTALL,
)
_ARCHIVE_SIGNATURES = re.compile(
    rb"(?P<zip>PK\x03\x04|PK\x05\x06)|(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9])|(?P<lzma>\xfd7zXZ\0)"
    # A Zstandard stream may start with a skippable frame, as pzstd writes it.
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<tar>.{257}ustar)",
    re.DOTALL,
)
_ZIPPED_DOCUMENT_SIGNATURE = re.compile(
    rb"PK\x03\x04.{26}(?:\[Content_Types\]\.xml|mimetypeapplication/)", re.DOTALL
)
_MANIFEST_SIGNATURE = re.compile(rb'[0-9a-f]{16}\n\{"format":\d')
_OBJECT_KEY = re.compile("[0-9a-f]{16}")
_RAW_SIGNATURES = re.compile(rb"II\*\0....CR\x02|....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|IIU\0", re.DOTALL)
# Regular expressions for whole path components. A plain word such as "Trash" or "thumbnails" may be a
# user's own directory, so it counts only below the parent that a program gives it.
_SYSTEM_DIRECTORIES = (
    # Recycle bins
    r"\$RECYCLE\.BIN|(?-i:RECYCLE[RD])|[#@.]recycle|[#@.]recycle[ _.-]?bin|@sharebin|Network Trash Folder",
    r"\.Trash(?:es|-\d+)?|\.local/share/Trash|\.dtrash|files_trashbin|(?-i:trashbox)",
    # Snapshots and earlier versions
    r"[#@.~]snapshots?|@Recently-Snapshot|@sharesnap|\.zfs|\.snap|\.ckpt|@GMT-[\d.-]+|Backups\.backupdb",
    r"\.stversions|\.sync/Archive|\.dropbox\.cache|files_versions|\.picasaoriginals|\.ipynb_checkpoints",
    # Thumbnail caches and metadata of file servers and desktops
    r"@eaDir|\.?@__thumb|\.@upload_cache|@Transcode|\.SynologyWorkingDirectory|\.wdmc",
    r"\.wdphotos|\.webaxs|\.dthumb|DfsrPrivate|appdata_[a-z0-9]{12}/preview",
    r"\.(?:sh_)?thumbnails|\.thumbs?|\.xvpics|\.cache/thumbnails|System Volume Information",
    r"__MACOSX|\.AppleDouble|\.Spotlight-V100|\.fseventsd|\.TemporaryItems|\.DocumentRevisions-V100",
    # Previews of photo tools. A library's originals are read.
    r"[^/]+\.lrdata|CaptureOne/Cache|[^/]+\.cocatalog/Cache|iPod Photo Cache",
    r"[^/]+\.(?:photos?library|aplibrary)/(?:resources|Thumbnails|Previews|private)",
)
_SYSTEM_DIRECTORY = re.compile(rf"(?:^|/)(?:{'|'.join(_SYSTEM_DIRECTORIES)})(?:/|$)", re.IGNORECASE)
_SYSTEM_FILE = re.compile(
    r"\._.*|\.DS_Store|(?:eh)?Thumbs\.db|desktop\.ini|\.trashed-\d+-.+|SYNO(?:PHOTO|FILE)[_:]THUMB.*",
    re.IGNORECASE,
)

_IMAGE_EXTENSIONS = "jpg jpeg jpe jfif mpo png apng tif tiff webp gif bmp avif avifs heic heif hif"
_ARCHIVE_SUFFIXES = (
    ".zip", ".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz",
    ".tzst", ".tar.zst", ".tar.zstd",
)  # fmt: skip
_RAW_REASON = "a RAW file; export it as JPEG or TIFF to index it"
_SIDECAR_REASON = "a sidecar file"
_EXTENSIONS_BY_REASON = {
    _RAW_REASON: "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf pef raf raw "
    "rw2 rwl sr2 srf srw x3f",
    _SIDECAR_REASON: "aae dop lrv on1 pp3 thm xmp",
    "a video": "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts webm wmv",
    "a document": "apk doc docm docx dotx epub jar key kmz kra numbers odg odp ods odt ora pages pdf ppsx "
    "ppt pptm pptx whl xls xlsb xlsm xlsx xps",
    "an image format that is not read; save it as JPEG, PNG or TIFF": "dds eps exr hdr ico j2k "
    "jp2 jxl pbm pcx pgm ppm psb psd svg tga xcf",
    "an archive format that is not read; unpack it, or use zip or tar": "7z rar",
}
_REASON_BY_EXTENSION = {
    extension: reason
    for reason, extensions in _EXTENSIONS_BY_REASON.items()
    for extension in extensions.split()
}


def detect_image_format(head: bytes) -> str | None:
    """Return the format, such as "jpeg", of a file that starts with `head`, or None if it is unsupported."""
    match = _IMAGE_SIGNATURES.match(head)
    return match.lastgroup if match else None


def detect_archive_format(head: bytes) -> str | None:
    """Return the container or compression: "zip", "tar", "gzip", "bz2", "lzma", "zstd" or None."""
    match = _ARCHIVE_SIGNATURES.match(head)
    return match.lastgroup if match else None


def is_manifest(head: bytes) -> bool:
    """Return whether `head` is the start of a collection's manifest."""
    return _MANIFEST_SIGNATURE.match(head) is not None


def is_backup_listing(file_names: Collection[str]) -> bool:
    """Return whether `file_names` are the files of an extracted backup."""
    return (
        BACKUP_MANIFEST in file_names
        and BACKUP_END in file_names
        and any(map(_OBJECT_KEY.fullmatch, file_names))
    )


def explain_not_an_image(is_empty: bool) -> str:
    """Return the error message for a file for which `detect_image_format` returns None."""
    return "the file is empty" if is_empty else f"not a {_SUPPORTED_FORMATS} image"


def has_image_extension(name: str) -> bool:
    return _get_extension(name) in _IMAGE_EXTENSIONS.split()


def has_archive_extension(name: str) -> bool:
    return name.lower().endswith(_ARCHIVE_SUFFIXES)


def is_system_file(name: str) -> bool:
    """Return whether `name` is a system file or is inside a system directory. A directory's name ends with `/`."""
    directory, _, file_name = name.rpartition("/")
    return _is_in_system_directory(directory) or _SYSTEM_FILE.fullmatch(file_name) is not None


@functools.lru_cache(maxsize=16)
def _is_in_system_directory(directory: str) -> bool:
    return _SYSTEM_DIRECTORY.search(directory) is not None


def get_skip_reason(name: str, head: bytes) -> str | None:
    """Return why a file of a known type is skipped, or None for images, archives and unknown types."""
    reason = _REASON_BY_EXTENSION.get(_get_extension(name))
    if _RAW_SIGNATURES.match(head):
        return _RAW_REASON
    if _ZIPPED_DOCUMENT_SIGNATURE.match(head):
        return "a document"
    image_format = detect_image_format(head)
    # The signature overrides the extension, except for RAW files (TIFF signature) and .thm sidecars (JPEG).
    if image_format and (image_format, reason) not in (("tiff", _RAW_REASON), ("jpeg", _SIDECAR_REASON)):
        return None
    return reason


def _get_extension(name: str) -> str:
    return posixpath.splitext(name)[1][1:].lower()
