import { readFile } from 'node:fs/promises'
import { writeFileAtomically } from '@chainmesh/core/internal/atomic-file'
import { asError, ChainmeshError } from '@chainmesh/core/internal/errors'
import { formatGenesis, parseGenesis } from '@chainmesh/ledger/genesis'
import type { Genesis } from '@chainmesh/ledger'

export async function readGenesis(path: string): Promise<Genesis> {
  try {
    return parseGenesis(await readFile(path))
  } catch (cause) {
    const reason =
      (cause as NodeJS.ErrnoException).code === 'ENOENT' ? 'there is no such genesis file' : asError(cause).message
    throw new ChainmeshError('BAD_GENESIS', `${path}: ${reason}`, { cause })
  }
}

/** The caller must hold the data directory's lock. */
export async function writeGenesis(path: string, genesis: Genesis): Promise<void> {
  await writeFileAtomically(path, formatGenesis(genesis), { overwrite: true, mode: 0o644 })
}
