"""The listener, routing, upstream connections and forwarding."""
