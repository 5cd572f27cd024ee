import { mkdir, readdir } from 'node:fs/promises'
import { resolve } from 'node:path'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import type { TemporaryDirectory } from '@chainmesh/testkit/cluster'

/** Opens the directory of `--dir`, which must be empty and is not deleted afterwards. */
export async function openOutputDirectory(path: string): Promise<TemporaryDirectory> {
  await mkdir(path, { recursive: true }).catch((cause: NodeJS.ErrnoException) => {
    throw cause.code === 'EEXIST' || cause.code === 'ENOTDIR'
      ? new ChainmeshError('NOT_A_FOLDER', `${path} is not a directory`, { cause })
      : cause
  })
  if ((await readdir(path)).length > 0) {
    throw new ChainmeshError(
      'FOLDER_NOT_EMPTY',
      `${path} is not empty: a devnet is a new network, and needs a new or empty directory`
    )
  }
  return { path: resolve(path), release: async () => {} }
}
