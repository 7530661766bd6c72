"""Listing the registered methods and optional descriptors."""

from keyblock.api.schemas.collections import DescriptorInfo, MethodInfo, MethodList
from keyblock.api.service import Service
from keyblock.descriptors.registry import DESCRIPTORS
from keyblock.search.methods import AUTO, AUTO_SPEC, METHODS
from keyblock.validation import Request


def list_methods(service: Service, request: Request) -> MethodList:
    methods = [
        MethodInfo(
            name=name,
            label=spec.label,
            description=spec.description,
            distances=list(spec.distances),
            supports_mean="regions" not in spec.rerankers,
        )
        for name, spec in {AUTO: AUTO_SPEC, **METHODS}.items()
    ]
    return MethodList(
        methods=methods,
        descriptors=[
            DescriptorInfo(name=descriptor.name, label=descriptor.label, description=descriptor.description)
            for descriptor in DESCRIPTORS
            if descriptor.is_optional
        ],
    )
