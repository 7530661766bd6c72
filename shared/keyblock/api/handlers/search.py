"""One search, or one measurement of complexity."""

from keyblock.api.schemas.search import ComplexityRequest, SearchRequest
from keyblock.api.service import Service
from keyblock.collection.query.complexity_reports import measure_complexity
from keyblock.collection.query.models import ComplexityResult, SearchResult
from keyblock.collection.query.queries import run_search_requests
from keyblock.errors import KeyblockError


def search(service: Service, request: SearchRequest) -> SearchResult:
    [result] = run_search_requests(service.get_searchable_snapshot(request.collection), [request])
    if isinstance(result, KeyblockError):
        raise result
    return result


def measure(service: Service, request: ComplexityRequest) -> ComplexityResult:
    return measure_complexity(service.get_searchable_snapshot(request.collection), request)
