/** Keeps every balance of a ledger in SQLite, until it is interrupted. It may be killed at any point. */
import { DatabaseSync } from 'node:sqlite'
import { LedgerClient } from 'chainmesh/ledger-client'
import type { ChainCursor } from 'chainmesh/rpc-client'

const [url = 'http://127.0.0.1:8645', path = 'index.sqlite'] = process.argv.slice(2)

const db = new DatabaseSync(path, { timeout: 5000 })
// A balance is text, because SQLite's integers are signed.
db.exec(`
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = NORMAL;
  CREATE TABLE IF NOT EXISTS balances (address TEXT PRIMARY KEY, balance TEXT NOT NULL);
  CREATE TABLE IF NOT EXISTS cursor (id INTEGER PRIMARY KEY, hash TEXT NOT NULL, height INTEGER NOT NULL)`)
const sql = db.createTagStore()

const after = sql.get`SELECT hash, height FROM cursor` as ChainCursor | undefined
for await (const { type, block, balanceChanges, cursor } of new LedgerClient(url).followChain({ after })) {
  // The balances and the cursor change together, or not at all.
  db.exec('BEGIN')
  for (const [address, change] of balanceChanges) {
    const balance = sql.get`SELECT balance FROM balances WHERE address = ${address}`?.balance as string | undefined
    void sql.run`REPLACE INTO balances VALUES (${address}, ${String(BigInt(balance ?? 0) + change)})`
  }
  void sql.run`REPLACE INTO cursor VALUES (0, ${cursor.hash}, ${cursor.height})`
  db.exec('COMMIT')
  console.log(`${type} ${block.height} ${block.hash}`)
}
