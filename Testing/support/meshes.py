"""Reading STL files, and checking meshes independently of the code that makes them."""

from collections import Counter

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

STL_FACET = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(path):
    """Return the triangles' vertices (n, 3, 3) in a binary STL file."""
    return np.frombuffer(path.read_bytes(), STL_FACET, offset=84)["vertices"].astype(float)


def index_vertices(vertices):
    """Merge the equal ``vertices`` (n, 3, 3), and return the points and the triangles."""
    points, indices = np.unique(vertices.reshape(-1, 3), axis=0, return_inverse=True)
    return points, indices.reshape(-1, 3)


def count_watertight_bodies(vertices):
    """Assert that ``vertices`` (n, 3, 3) are a closed, oriented manifold, and count its bodies."""
    points, triangles = index_vertices(vertices)
    starts, stops = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    edges = Counter(zip(starts.tolist(), stops.tolist(), strict=True))
    assert all(count == edges[stop, start] == 1 for (start, stop), count in edges.items())
    normals = np.cross(vertices[:, 1] - vertices[:, 0], vertices[:, 2] - vertices[:, 0])
    assert np.linalg.norm(normals, axis=1).min() > 0
    graph = coo_array((np.ones(len(starts)), (starts, stops)), shape=(len(points),) * 2)
    return connected_components(graph, directed=False)[0]


def compute_enclosed_volume_ml(vertices):
    return np.linalg.det(vertices - vertices.mean(axis=(0, 1))).sum() / 6000


def mesh_volume(paths):
    """Fill the union of STL files with tetrahedra by gmsh, and return their volumes in mL."""
    import gmsh

    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        for path in paths:
            gmsh.merge(str(path))
        gmsh.model.mesh.removeDuplicateNodes()
        loop = gmsh.model.geo.addSurfaceLoop([tag for _, tag in gmsh.model.getEntities(2)])
        gmsh.model.geo.addVolume([loop])
        gmsh.model.geo.synchronize()
        gmsh.model.mesh.generate(3)
        tetrahedra, _ = gmsh.model.mesh.getElementsByType(4)
        return gmsh.model.mesh.getElementQualities(tetrahedra, "volume") / 1000
    finally:
        gmsh.finalize()
