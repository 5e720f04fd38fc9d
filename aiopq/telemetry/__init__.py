"""Spans and metrics, after OpenTelemetry's messaging conventions."""
