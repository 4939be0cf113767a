"""Snapshots, work trees and the files that travel with a run."""
