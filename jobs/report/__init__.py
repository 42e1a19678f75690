"""What a sweep's records say: findings, tables, a page, comparisons and scaling laws."""
