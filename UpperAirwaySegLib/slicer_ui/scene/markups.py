"""A scan's five levels as markups planes that the user can drag."""

import json
from typing import TypedDict

import numpy as np
import slicer
from numpy.typing import ArrayLike
from slicer.i18n import tr as _

from ...core.anatomy import LEVELS, PRIMARY_LEVELS, Boundary
from ...core.enums import Mode
from ...core.geometry import transform_points
from ...core.levels import (
    BoundaryPlanes,
    Levels,
    Plane,
    resolve_boundaries,
    resolve_series_boundaries,
)
from .nodes import Node, addNewNodeForScan, findScanNodes, getWorldMatrix, removeNode

#: Red, green and blue, from 0 to 1.
LEVEL_COLORS = {
    Boundary.SUPERIOR: (0.3, 0.7, 1.0),
    Boundary.HARD_PALATE: (1.0, 0.85, 0.2),
    Boundary.PALATE_TIP: (0.95, 0.55, 0.8),
    Boundary.EPIGLOTTIS_BASE: (1.0, 0.6, 0.25),
    Boundary.INFERIOR: (0.4, 0.9, 0.4),
}
#: Lateral and anteroposterior.
PLANE_SIZE_MM = (90.0, 130.0)
#: The size of a level that only divides the pharynx, relative to one of the ``PRIMARY_LEVELS``.
SECONDARY_LEVEL_SCALE = 0.5

_PLANE_CLASS = "vtkMRMLMarkupsPlaneNode"
_LEVEL_ATTRIBUTE = "UpperAirwaySeg.Level"
_PROPOSAL_ATTRIBUTE = "UpperAirwaySeg.Proposal"
_USER_SET_ATTRIBUTE = "UpperAirwaySeg.SetByUser"


class _ProposalDict(TypedDict):
    """A stored proposed plane. It is in the markup's coordinates, so it moves with the scan."""

    point: list[float]
    normal: list[float]


class LevelMarkups:
    """The level markups of one scan.

    A level is user-set from ``setPlane``, or from a drag, until ``resetLevel``.

    Parameters
    ----------
    volumeNode
        The scan, or None for the markups whose scan has been deleted.
    """

    def __init__(self, volumeNode: Node) -> None:
        self._volumeNode = volumeNode

    def getNodes(self) -> dict[Boundary, Node]:
        """Return the markup node of each level that has one."""
        return {Boundary(node.GetAttribute(_LEVEL_ATTRIBUTE)): node for node in self._findNodes()}

    def getPlane(self, level: Boundary) -> Plane | None:
        """Return the world plane of the markup of ``level``, or None if it has no markup."""
        node = self.getNodes().get(level)
        if node is None or not node.GetIsPlaneValid():
            return None
        return Plane(tuple(node.GetOriginWorld()), tuple(node.GetNormalWorld()))

    def getProposedPlane(self, level: Boundary) -> Plane | None:
        """Return the world plane that was proposed for ``level``, or None."""
        node = self.getNodes().get(level)
        if node is None or not node.GetAttribute(_PROPOSAL_ATTRIBUTE):
            return None
        proposal: _ProposalDict = json.loads(node.GetAttribute(_PROPOSAL_ATTRIBUTE))
        worldMatrix = getWorldMatrix(node)
        pointRas = transform_points(worldMatrix, proposal["point"])
        normalRas = np.linalg.inv(worldMatrix[:3, :3]).T @ proposal["normal"]
        return Plane(tuple(pointRas.tolist()), tuple(normalRas.tolist()))

    def isSetByUser(self, level: Boundary) -> bool:
        """Return whether the user has set ``level``, even to its proposed plane."""
        plane = self.getPlane(level)
        if plane is None:
            return False
        isMarked = bool(self.getNodes()[level].GetAttribute(_USER_SET_ATTRIBUTE))
        return isMarked or not plane.coincides_with(self.getProposedPlane(level))

    def getUserLevels(self, mode: Mode = Mode.STATIC) -> Levels:
        """Return the user-set levels that apply to an image of ``mode``.

        Raises
        ------
        LevelsError
            If any markups, proposed ones included, are out of order.
        """
        if mode == Mode.AXIAL_CINE:
            return Levels()
        userPlanes = {
            level.value: self.getPlane(level) for level in LEVELS if self.isSetByUser(level)
        }
        levels = Levels(**userPlanes)
        pointsRas = {
            level: np.array(plane.point_ras)
            for level in LEVELS
            if (plane := self.getProposedPlane(level) or self.getPlane(level))
        }
        # Resolving the boundaries checks their order.
        if mode == Mode.STATIC or not pointsRas.keys() >= set(PRIMARY_LEVELS):
            resolve_boundaries(pointsRas, levels)
        else:
            resolve_series_boundaries(mode, pointsRas, levels)
        return levels

    def setPlane(self, level: Boundary, plane: Plane, anchorRas: ArrayLike) -> None:
        """Set ``level`` to the user's ``plane``, with its handle vertical to ``anchorRas``."""
        self._moveMarkup(level, plane, anchorRas, isSetByUser=True)

    def _moveMarkup(
        self, level: Boundary, plane: Plane, anchorRas: ArrayLike, *, isSetByUser: bool
    ) -> None:
        node = self.getNodes().get(level) or self._addNode(level)
        normalAxis = np.array(plane.normal_ras) * np.sign(plane.normal_ras[2])
        normalAxis /= np.linalg.norm(normalAxis)
        anteriorAxis = np.cross(normalAxis, (1, 0, 0))
        anteriorAxis /= np.linalg.norm(anteriorAxis)
        with slicer.util.NodeModify(node):
            node.SetAttribute(_USER_SET_ATTRIBUTE, "true" if isSetByUser else None)
            node.SetOriginWorld([*np.asarray(anchorRas)[:2], float(plane.get_height_mm(anchorRas))])
            node.SetAxesWorld(np.cross(anteriorAxis, normalAxis), anteriorAxis, normalAxis)

    def setProposedPlanes(self, planes: BoundaryPlanes) -> None:
        """Store the levels among ``planes``, and move the markups that are not user-set to them.

        Each plane's ``point_ras`` must be where it crosses the airway.
        """
        for level in filter(planes.__contains__, LEVELS):
            pointRas = np.array(planes[level].point_ras)
            userPlane = self.getPlane(level) if self.isSetByUser(level) else None
            self._moveMarkup(
                level, userPlane or planes[level], pointRas, isSetByUser=userPlane is not None
            )
            node = self.getNodes()[level]
            worldMatrix = getWorldMatrix(node)
            proposal = _ProposalDict(
                point=transform_points(np.linalg.inv(worldMatrix), pointRas).tolist(),
                normal=(worldMatrix[:3, :3].T @ planes[level].normal_ras).tolist(),
            )
            node.SetAttribute(_PROPOSAL_ATTRIBUTE, json.dumps(proposal))

    def resetLevel(self, level: Boundary) -> None:
        """Move the markup of ``level`` to its proposed plane, or remove it if there is none."""
        if proposedPlane := self.getProposedPlane(level):
            self._moveMarkup(level, proposedPlane, proposedPlane.point_ras, isSetByUser=False)
        else:
            removeNode(self.getNodes().get(level))

    def isVisibleIn3D(self) -> bool:
        """Return whether the 3D views show any of the markups."""
        return any(node.GetDisplayNode().GetVisibility3D() for node in self._findNodes())

    def setVisibleIn3D(self, isVisible: bool) -> None:
        """Show or hide the markups in the 3D views. The slice views keep them."""
        for node in self._findNodes():
            node.GetDisplayNode().SetVisibility3D(isVisible)

    def setLocked(self, isLocked: bool) -> None:
        """Make the markups ignore the mouse if ``isLocked``, so that a brush cannot drag them."""
        for node in self._findNodes():
            node.SetLocked(isLocked)
            node.GetDisplayNode().SetHandlesInteractive(not isLocked)

    def removeNodes(self) -> None:
        """Remove all level markups of the scan."""
        for node in self._findNodes():
            removeNode(node)

    def _findNodes(self) -> list[Node]:
        return list(filter(_isLevelMarkup, findScanNodes(self._volumeNode, _PLANE_CLASS)))

    def _addNode(self, level: Boundary) -> Node:
        isVisibleIn3D = self.isVisibleIn3D() or not self._findNodes()
        node = addNewNodeForScan(self._volumeNode, _PLANE_CLASS, f"{level.replace('_', ' ')} level")
        node.SetAttribute(_LEVEL_ATTRIBUTE, level.value)
        node.SetPlaneType(node.PlaneTypePointNormal)
        node.SetSizeMode(node.SizeModeAbsolute)
        node.SetOriginWorld([0, 0, 0])
        scale = 1.0 if level in PRIMARY_LEVELS else SECONDARY_LEVEL_SCALE
        node.SetSize(*(scale * sizeMm for sizeMm in PLANE_SIZE_MM))
        node.SetNthControlPointLabel(0, getLevelTitle(level))
        displayNode = node.GetDisplayNode()
        displayNode.SetVisibility3D(isVisibleIn3D)
        displayNode.SetSelectedColor(LEVEL_COLORS[level])
        displayNode.SetPropertiesLabelVisibility(False)
        displayNode.SetPointLabelsVisibility(level in PRIMARY_LEVELS)
        displayNode.SetGlyphScale(2.0 * scale)
        displayNode.SetFillOpacity(0.15 * scale)
        displayNode.SetHandlesInteractive(True)
        displayNode.SetInteractionHandleScale(1.8)
        displayNode.SetRotationHandleVisibility(False)
        displayNode.SetScaleHandleVisibility(False)
        displayNode.SetTranslationHandleVisibility(True)
        displayNode.SetTranslationHandleComponentVisibility(False, False, True, False)
        return node


def getLevelTitle(level: Boundary) -> str:
    """Return the translated name of ``level``, one of ``LEVELS``."""
    return str(
        {
            Boundary.SUPERIOR: _("Superior"),
            Boundary.HARD_PALATE: _("Hard palate"),
            Boundary.PALATE_TIP: _("Palate tip"),
            Boundary.EPIGLOTTIS_BASE: _("Epiglottis base"),
            Boundary.INFERIOR: _("Inferior"),
        }[level]
    )


def showOnlyScanMarkups(volumeNode: Node) -> None:
    """Show the level markups of ``volumeNode``, which may be None, and hide all others."""
    visibleNodes = list(LevelMarkups(volumeNode).getNodes().values()) if volumeNode else []
    for node in filter(_isLevelMarkup, slicer.util.getNodesByClass(_PLANE_CLASS)):
        node.SetDisplayVisibility(node in visibleNodes)


def _isLevelMarkup(node: Node) -> bool:
    return bool(node.GetAttribute(_LEVEL_ATTRIBUTE))
