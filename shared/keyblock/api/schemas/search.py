"""Search and complexity requests for a named collection."""

from keyblock.collection.query.models import ComplexityQuery, SearchQuery
from keyblock.validation import CollectionRequest


class SearchRequest(CollectionRequest, SearchQuery):
    """Rank a collection against one or more examples."""


class ComplexityRequest(CollectionRequest, ComplexityQuery):
    """Measure the complexity of images against a collection."""
