"""The store in SQL, in an SQLite file or a PostgreSQL schema."""
