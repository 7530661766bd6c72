"""The requests and replies of the public interface, shared by the API, the client and OpenAPI."""
