export * from '@chainmesh/ledger'
