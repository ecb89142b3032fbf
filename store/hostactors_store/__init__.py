"""The host's SQLite persistence layer.

`StoreActor` owns the one connection, and `Store` sends it jobs. Each other module defines the records of
one entity, and the functions that read and write them on a connection.
`schema/N/` contains the SQL that migrates a database from version N-1 to N.
"""

from hostactors_store.actor import StorageUnavailableError, Store
from hostactors_store.database import UnusableDatabaseError
from hostactors_store.future import Future
from hostactors_store.retry import retry_until_stored

__all__ = ["Future", "StorageUnavailableError", "Store", "UnusableDatabaseError", "retry_until_stored"]
